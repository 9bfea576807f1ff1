import sys
from pathlib import Path

import pytest

from kiwi_sandbox.control_plane import control_plane
from kiwi_sandbox.node.launch import start_node
from kiwi_sandbox.node.volumes import STORAGE_CLASS
from tests.support.cluster import new_namespace


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("a node"), objects=[STORAGE_CLASS]) as plane:
        start_node(plane, programs=[Path(sys.executable).parent])
        yield plane
        plane.check_running()


@pytest.fixture
def kubectl(plane):
    return new_namespace(plane)
