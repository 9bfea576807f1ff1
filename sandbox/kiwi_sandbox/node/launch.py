"""Adds the node to a control plane, and gives it its settings through a private file."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import platformdirs
from pydantic import BaseModel

from kiwi_sandbox.control_plane import ControlPlane, write_private
from kiwi_sandbox.network import Network
from kiwi_sandbox.processes import python_environment


class NodeSettings(BaseModel):
    directory: Path
    server: str
    certificate: Path
    key: Path
    caller_certificate: Path
    token: str
    network: Network
    environment: dict[str, str]  # stands for an image's own: every container starts from it


def start_node(plane: ControlPlane, *, programs: Sequence[Path] = ()) -> None:
    """Containers find their commands in the directories `programs`, and then on the user's PATH."""
    environment = {
        **python_environment(),
        "PATH": os.pathsep.join([*map(str, programs), *os.get_exec_path()]),
        "XDG_CACHE_HOME": str(platformdirs.user_cache_path()),
        # A pod here is on the user's machine, and must not take that machine's cloud identity.
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    settings = NodeSettings(
        directory=plane.directory,
        server=plane.server,
        certificate=plane.certificate,
        key=plane.key,
        caller_certificate=plane.node_caller_certificate,
        token=plane.admin_token,
        network=plane.network,
        environment=environment,
    )
    write_private(plane.private / "node.json", settings.model_dump_json())
    plane.start("node", [sys.executable, "-P", "-m", "kiwi_sandbox.node", "node.json"], {})
