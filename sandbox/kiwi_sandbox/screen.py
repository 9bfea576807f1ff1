"""How the sandbox's commands speak. Text is never taken for markup."""

import textwrap

from rich.console import Console
from rich.status import Status
from rich.text import Text

from kiwi_sandbox import tools

INDENT = "   "
WIDEST_COLUMNS = 100

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def heading(text: str) -> None:
    console.print()
    console.print(text, style="bold")


def say(text: str, style: str = "") -> None:
    wrapper = textwrap.TextWrapper(
        min(console.width, WIDEST_COLUMNS),
        initial_indent=INDENT,
        subsequent_indent=INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
    for line in text.splitlines():
        console.print(wrapper.fill(line), style=style)


def show_command(text: str) -> None:
    """On one line, however long, so that it can be copied."""
    console.print(f"{INDENT}$ {text}", style="cyan")


def busy(text: str) -> Status:
    return console.status(Text(f" {text}", style="dim"))


def download_tools() -> None:
    if not tools.is_installed(*tools.KUBERNETES):
        say("Downloading etcd and Kubernetes from conda-forge, about 130 MB. This happens once.")
        with busy("downloading"):
            tools.install(*tools.KUBERNETES)
