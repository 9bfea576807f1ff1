"""What the sandbox tells its node, through a private file."""

from pathlib import Path

from pydantic import BaseModel

from kiwi_sandbox.network import Network


class NodeSettings(BaseModel):
    directory: Path
    server: str
    certificate: Path
    key: Path
    caller_certificate: Path
    token: str
    network: Network
    environment: dict[str, str]  # stands for an image's own: every container starts from it
