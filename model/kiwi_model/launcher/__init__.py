"""The script that runs in Kiwi's container, as `sh -c SCRIPT launcher RUN_DIR`."""

from importlib.resources import files


def launcher_script() -> str:
    """Without its comments: it is part of the pod's template, where any change restarts the pod."""
    lines = files(__name__).joinpath("launcher.sh").read_text(encoding="utf-8").splitlines()
    return "".join(f"{line}\n" for line in lines if line and not line.lstrip().startswith("#"))
