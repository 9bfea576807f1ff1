"""The arguments and options of the commands, and how their values are parsed."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from kiwi_model.terminal import move_option
from kiwi_operator.plugin import Json, output

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

NONE = "none"  # removes a setting that the spec has
REPAIR_CAVEAT = "A repair can bring back a key that was deleted while it was hidden."
_KUBECTL = "kubectl_kiwi.kubectl"
_MOST_INSTANCES = 256
_TIME = r"([01]?[0-9]|2[0-3]):([0-5][0-9])"


def kubectl_flags() -> dict[str, str]:
    """The arguments of `Kubectl` that the command line gives."""
    flags: dict[str, str] = click.get_current_context().meta.setdefault(_KUBECTL, {})
    return flags


def _remember(_: click.Context, parameter: click.Parameter, value: str | None) -> None:
    if value == "":  # an unset shell variable must not choose the default cluster
        raise click.BadParameter("it is empty.")
    if value is not None:
        kubectl_flags()[str(parameter.name)] = value


def _choose_json(context: click.Context, _: click.Parameter, value: object) -> None:
    if value in (True, "json"):
        context.meta[output.WANTS_JSON] = True


def common() -> list[click.Option]:
    """They may come before or after the command's name."""

    def passed_on(*names: str, metavar: str, help: str) -> click.Option:
        return click.Option(
            names, metavar=metavar, help=help, callback=_remember, expose_value=False, is_eager=True
        )

    formats = click.Choice(["text", "json"], case_sensitive=False)
    choosing: dict[str, Any] = {"callback": _choose_json, "expose_value": False}
    return [
        passed_on("-n", "--namespace", metavar="NAME", help="The default is the context's."),
        passed_on("--context", metavar="NAME", help="The kubeconfig's context to use."),
        passed_on("--kubeconfig", metavar="FILE", help="The kubeconfig to use."),
        passed_on("--as", "user", metavar="USER", help="A user to impersonate."),
        click.Option(["-o", "--output"], type=formats, help="The default is text.", **choosing),
        click.Option(["--json"], is_flag=True, help="The same as -o json.", **choosing),
    ]


def _as_name(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    match = re.fullmatch(r"(?:kiwistores?(?:\.kiwistore\.io)?/)?([a-z][-a-z0-9]{0,62})", text)
    if match is None:
        raise click.BadParameter(f"{text!r} is not a store's name: lower case, digits and dashes.")
    return match[1]


def as_digest(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[0-9a-f]{16}", text := text.strip().lower()):
        raise click.BadParameter(f"{text!r} is not a plan's digest, which has 16 hex digits.")
    return text


def _as_quantity(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    """As the spec writes it. A final `B` and the case are free, as for `kiwi-store`."""
    if text is None or (text := text.strip().lower()) == NONE:
        return text
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,3})?) ?([kmgt])(i?)b?(?:/s)?", text)
    if match is None or float(match[1]) == 0:
        raise click.BadParameter(f"{text!r} is not a size with a unit, such as 50Mi, or `none`.")
    return match[1] + ("k" if match[2] + match[3] == "k" else match[2].upper() + match[3])


def as_window(_: click.Context, __: click.Parameter, text: str | None) -> Json | str | None:
    if text is None or (text := text.strip().lower()) == NONE:
        return text
    if (match := re.fullmatch(rf"{_TIME} *- *{_TIME}", text)) is None:
        raise click.BadParameter(f"{text!r} is not a daily span like 02:00-04:30, or `none`.")
    return {"start": f"{match[1]:0>2}:{match[2]}", "end": f"{match[3]:0>2}:{match[4]}"}


def as_zone(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is None:
        return None
    from zoneinfo import available_timezones

    if zone := {one.lower(): one for one in available_timezones()}.get(name.lower()):
        return zone
    raise click.BadParameter(f"{name!r} is not a time zone like Europe/Paris.")


def _all_of(*decorators: Callable[[Any], Any]) -> Callable[[Decorated], Decorated]:
    def decorate(function: Decorated) -> Decorated:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


store = click.argument("store", metavar="NAME", callback=_as_name)
optional_store = click.argument("store", metavar="[NAME]", required=False, callback=_as_name)
print_patch = click.option(
    "--print-patch", is_flag=True, help="Print the edit as a merge patch, and change nothing."
)
watch = click.option("-w", "--watch", is_flag=True, help="Show progress, and wait for the end.")
timeout = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Stop waiting after this long. Nothing is undone.",
)
selection = _all_of(
    click.option("-A", "--all-namespaces", "everywhere", is_flag=True, help="In every namespace."),
    click.option("-l", "--selector", metavar="LABELS", help="Only stores with these labels."),
)
target = _all_of(
    click.option(
        "--to", type=click.IntRange(1, _MOST_INSTANCES), help="The new number of instances."
    ),
    click.option(
        "--routing",
        type=click.Choice(["Kiwi", "Redis"], case_sensitive=False),
        help="The new routing.",
    ),
    move_option,
    click.option(
        "--rate-limit",
        callback=_as_quantity,
        metavar="SIZE",
        help="Bytes to read a second, like 50Mi, or `none`.",
    ),
)


def check_waiting(*, waits: bool, timeout: float | None, print_patch: bool = False) -> None:
    if waits and print_patch:
        raise click.UsageError("--print-patch changes nothing, so there is nothing to wait for.")
    if timeout is not None and not waits:
        raise click.UsageError("--timeout needs --watch.")
