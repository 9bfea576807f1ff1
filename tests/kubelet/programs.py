"""Running the host's programs, and installing those that it lacks."""

import os
import shutil
import subprocess

PATIENCE_SECONDS = 1800


def attempt(*command, **options):
    return subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, **options
    )


def run(*command, **options):
    """Its output. A failure shows all that the program said."""
    result = attempt(*command, **options)
    words = " ".join(map(str, command))
    assert result.returncode == 0, f"`{words}` failed:\n{result.stdout}{result.stderr}"
    return result.stdout


def require(**packages):
    """Each keyword is a program, and its value the Debian package that has it."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    missing = [name for program, name in packages.items() if not shutil.which(program, path=path)]
    if missing:
        assert os.geteuid() == 0, f"Install these packages first: {' '.join(missing)}"
        apt = "apt-get", "--yes", "-o=Acquire::Retries=5", "-o=DPkg::Lock::Timeout=300"
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        run(*apt, "update", env=environment)
        run(*apt, "install", "--no-install-recommends", *missing, env=environment)
