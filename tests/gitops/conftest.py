import subprocess
from pathlib import Path

import pytest

from tests.gitops.flux import Flux


@pytest.fixture(scope="session")
def offline_flux(tmp_path_factory):
    """The first build takes minutes. Go caches it."""
    program = tmp_path_factory.mktemp("flux") / "driver"
    source = Path(__file__).with_name("driver")
    subprocess.run(["go", "build", "-o", program, "."], cwd=source, check=True)
    return Flux(program)
