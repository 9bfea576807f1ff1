"""The demo runs from an installation that knows nothing of the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def built_wheel(directory):
    """By way of the source distribution, so a file that either one leaves out is missed."""
    subprocess.run([sys.executable, "-m", "build", "--outdir", directory, CHECKOUT], check=True)
    (wheel,) = directory.glob("*.whl")
    return wheel


def git_url(directory):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_the_demo_runs_once_installed(source, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    programs = tmp_path / "venv" / "bin"
    subprocess.run([programs / "pip", "install", "--quiet", source(tmp_path)], check=True)
    demo = subprocess.run(
        [programs / "kiwi-sandbox", "demo"], cwd=tmp_path, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "2,042 adopted keys" in demo.stdout
