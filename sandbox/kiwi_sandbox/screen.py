"""How the sandbox's commands speak. Text is never taken for markup."""

import contextlib
from collections.abc import Iterator

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from kiwi_sandbox import tools

console = Console(markup=False, highlight=False, emoji=False)


def heading(text: str) -> None:
    console.print()
    console.print(text, style="bold")


def say(text: str, style: str = "") -> None:
    console.print(Padding.indent(Text(text.rstrip(), style=style), 3))


def show_command(text: str) -> None:
    """On one line, however long, so that it can be copied."""
    console.print(f"   $ {text}", style="cyan", soft_wrap=True)


@contextlib.contextmanager
def busy(text: str) -> Iterator[None]:
    with console.status(Text(f" {text}", style="dim")):
        yield


def download_tools() -> None:
    if not tools.is_installed(*tools.KUBERNETES):
        say("Downloading etcd and Kubernetes from conda-forge, about 130 MB. This happens once.")
        with busy("downloading"):
            tools.install(*tools.KUBERNETES)
