"""Elsewhere than on x86-64 Linux, the plugin works and the other commands say why they do not."""

import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from charts.generate import CHECKOUT
from tests.install.elsewhere import LOAD_THE_PLUGIN, OTHER_COMMANDS, UNIX_MODULES, pretending

WHOLE = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
PLUGIN = tomllib.loads((CHECKOUT / "plugin" / "pyproject.toml").read_text())


def needed_on(system, machine, requirements):
    environment = {"sys_platform": system, "platform_machine": machine}
    parsed = map(Requirement, requirements)
    return {one for one in parsed if not one.marker or one.marker.evaluate(environment)}


def run_as_on_windows(program, *arguments):
    requirements = map(Requirement, WHOLE["project"]["dependencies"])
    left_out = {canonicalize_name(one.name) for one in requirements if one.marker}
    modules = [
        module
        for module, distributions in packages_distributions().items()
        if left_out & set(map(canonicalize_name, distributions))
    ]
    assert {"numba", "kubernetes", "uvloop"} <= set(modules)
    program = pretending("Windows", "AMD64", without=[*UNIX_MODULES, *modules]) + program
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def starting(command):
    module, function = WHOLE["project"]["scripts"][command].split(":")
    return f"from {module} import {function}; {function}()"


@pytest.mark.parametrize(
    ("system", "machine"),
    [("darwin", "arm64"), ("darwin", "x86_64"), ("win32", "AMD64"), ("linux", "aarch64")],
)
def test_other_systems_need_only_what_the_plugin_does(system, machine):
    for table, key in ("project", "dependencies"), ("build-system", "requires"):
        expected = set(map(Requirement, PLUGIN[table][key]))
        assert needed_on(system, machine, WHOLE[table][key]) == expected


def test_the_plugin_loads_without_unix_modules_and_the_other_commands_packages():
    result = run_as_on_windows(LOAD_THE_PLUGIN)
    assert result.returncode == 0, result.stderr
    assert "kiwi_operator.plugin.commands.status" in result.stdout


@pytest.mark.parametrize("command", OTHER_COMMANDS)
def test_a_command_that_needs_linux_says_so(command):
    result = run_as_on_windows(starting(command))
    assert result.returncode == 3
    assert re.match(
        r"Refused: PlatformUnsupported\n.*Linux on x86-64\n.*Windows on AMD64\n.*kubectl kiwi",
        result.stderr,
    )


def test_the_refusal_is_json_if_that_was_asked_for():
    result = run_as_on_windows(starting("kiwi-store"), "status", "orders", "--json")
    assert (result.returncode, json.loads(result.stdout)["reason"]) == (3, "PlatformUnsupported")


def test_the_readme_names_the_pythons_that_pip_accepts():
    accepted = SpecifierSet(WHOLE["project"]["requires-python"])
    oldest, *_, newest = accepted.filter(f"3.{minor}" for minor in range(100))
    assert f"Python {oldest} to {newest}" in (CHECKOUT / "README.md").read_text()
