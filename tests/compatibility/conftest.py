import subprocess
from functools import cache
from pathlib import Path

import pytest

from tests.compatibility.valkey import valkey_server
from tests.support.routing import RoutedStore


@pytest.fixture(scope="session")
def judge(tmp_path_factory):
    with valkey_server(tmp_path_factory.mktemp("judge")) as address:
        yield address


@pytest.fixture
def second_valkey(tmp_path):
    with valkey_server(tmp_path) as address:
        yield address


@pytest.fixture(scope="session")
def go_program(tmp_path_factory):
    """Builds a package of the module in go/, or one that it names as a tool."""

    @cache
    def build(package):
        program = tmp_path_factory.mktemp("go") / Path(package).name
        module = Path(__file__).with_name("go")
        subprocess.run(["go", "build", "-o", program, package], cwd=module, check=True)
        return program

    return build


@pytest.fixture(scope="module", params=["Kiwi", "Redis"])
def store(request, tmp_path_factory):
    with RoutedStore(tmp_path_factory.mktemp("store"), routing=request.param) as store:
        yield store
