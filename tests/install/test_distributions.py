"""The wheels and the source distribution of `make dist`, installed as users would."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from charts.generate import CHECKOUT
from kiwi_operator.manifests import cluster_objects
from kiwi_sandbox import tools
from tests.install.elsewhere import LOAD_THE_PLUGIN, OTHER_COMMANDS, UNIX_MODULES, pretending
from tests.support.cluster import api_server, new_namespace
from tests.support.operator import store

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

LINUX_WHEEL = "kiwi_operator-*-manylinux_2_28_x86_64.whl"
PURE_WHEEL = "kiwi_operator-*-any.whl"
PLUGIN_WHEEL = "kubectl_kiwi-*-any.whl"
SOURCE = "kiwi_operator-*.tar.gz"


def run(*command, status=0, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    programs = Path(sys.executable).parent
    run("make", "dist", f"DIST={directory}", f"BIN={programs}", "INSTALLED=", cwd=CHECKOUT)

    def find(pattern):
        (path,) = directory.glob(pattern)
        return path

    return find


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster"), cluster_objects()) as plane:
        kubectl = new_namespace(plane)
        kubectl.apply(store())
        yield kubectl


class Environment:
    def __init__(self, directory):
        run(sys.executable, "-m", "venv", "--without-pip", directory)
        self.programs = directory / "bin"
        (self.packages,) = directory.glob("lib/*/site-packages")

    def pretend(self, *arguments, **options):
        (self.packages / "elsewhere.pth").write_text(pretending(*arguments, **options))

    def install(self, *arguments):
        run(
            sys.executable, "-m", "pip", "--python", self.programs / "python", "install", *arguments
        )

    def assert_has_a_small_plugin_that_works(self, kubectl):
        assert sum(path.stat().st_size for path in self.packages.rglob("*")) < 50e6
        run(self.programs / "python", "-c", LOAD_THE_PLUGIN)
        environment = {
            "PATH": f"{self.programs}:{tools.install(*tools.KUBERNETES)}",
            "KUBECONFIG": kubectl.kubeconfig,
            "HOME": self.programs.parent,
        }
        assert ", version " in run("kubectl", "kiwi", "--version", env=environment).stdout
        listing = run("kubectl", "kiwi", "status", "-n", kubectl.namespace, env=environment)
        assert "orders" in listing.stdout


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "venv")


def test_only_the_linux_wheel_has_rocksdb(built):
    def has_rocksdb(pattern):
        with zipfile.ZipFile(built(pattern)) as wheel:
            return "kiwi_sidecar/native/lib/librocksdb.so.11" in wheel.namelist()

    assert list(map(has_rocksdb, (LINUX_WHEEL, PURE_WHEEL, PLUGIN_WHEEL))) == [True, False, False]


@pytest.mark.parametrize("python", ["3.11", "3.14"])
@pytest.mark.parametrize(
    "system",
    [
        "aarch64-apple-darwin",
        "x86_64-apple-darwin",
        "x86_64-pc-windows-msvc",
        "aarch64-unknown-linux-gnu",
    ],
)
def test_other_systems_need_no_compiler(built, system, python, tmp_path):
    """With uv, since pip's --platform judges markers by the machine that it runs on."""
    uv = tools.install("uv") / "uv"
    target = f"--python-platform={system}", f"--python-version={python}", "--only-binary=:all:"
    options = f"--python={sys.executable}", f"--cache-dir={tmp_path}", "--system-certs"
    chosen = run(uv, "pip", "compile", "-", *target, *options, input=str(built(PURE_WHEEL))).stdout
    assert "pydantic-core==" in chosen
    assert "rocksdict" not in chosen


@pytest.mark.parametrize("source", [PURE_WHEEL, SOURCE])
def test_on_arm_there_is_a_plugin_and_the_other_commands_refuse(
    built, source, environment, kubectl
):
    environment.pretend("Linux", "aarch64")
    environment.install(built(source))
    environment.pretend("Linux", "aarch64", without=UNIX_MODULES)
    environment.assert_has_a_small_plugin_that_works(kubectl)
    for command in OTHER_COMMANDS:
        assert "Linux on aarch64" in run(environment.programs / command, status=3).stderr


def test_the_pure_wheel_on_x86_64_linux_says_that_it_lacks_rocksdb(built, environment):
    environment.pretend("Linux", "aarch64")  # to leave out the large packages
    environment.install(built(PURE_WHEEL))
    environment.pretend("Linux", "x86_64")
    refusal = json.loads(run(environment.programs / "kiwi-store", "--json", status=3).stdout)
    assert refusal["expected"] == "an installation that has RocksDB"


def test_the_plugin_can_be_installed_alone(built, environment, kubectl):
    environment.install(built(PLUGIN_WHEEL))
    environment.assert_has_a_small_plugin_that_works(kubectl)
    assert not list(environment.programs.glob("kiwi-*"))
