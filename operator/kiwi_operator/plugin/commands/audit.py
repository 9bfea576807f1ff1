import threading
from collections.abc import Iterator
from contextlib import contextmanager

import click

from kiwi_model.refusal import Refusal
from kiwi_operator.plugin import Json, output, watching
from kiwi_operator.plugin.options import REPAIR_CAVEAT
from kiwi_operator.plugin.output import Exit
from kiwi_operator.plugin.store import Store

_LOOK_SECONDS = 2


def run(store: Store, repair: bool, watch: bool) -> None:
    if watch and not repair:
        raise click.UsageError("--watch needs --repair.")
    store.read()
    repaired = None
    with output.progress() as advance:

        def audit(*flags: str) -> Json:
            advance("Auditing", None, "")
            return store.work("audit", *flags, on_line=lambda _: None)

        if repair:
            output.note(REPAIR_CAVEAT)
            with _showing_repair(store, advance, is_wanted=watch):
                report = audit("--repair")
            if "hidden_keys" not in report:  # there was something to repair
                repaired = report["last_reshard"]
        if repaired or not repair:
            report = audit()
    text = _describe(store, report)
    output.emit(report | {"repair": repaired}, f"Repaired. {text}" if repaired else text)
    if report["hidden_keys"]:
        raise click.exceptions.Exit(Exit.UNWELL)


@contextmanager
def _showing_repair(store: Store, advance: output.Advance, *, is_wanted: bool) -> Iterator[None]:
    ended = threading.Event()

    def show() -> None:
        while is_wanted and not ended.wait(_LOOK_SECONDS):
            live = store.ask_status()
            if not isinstance(live, Refusal):
                watching.show_progress(live, advance)

    thread = threading.Thread(target=show)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _describe(store: Store, report: Json) -> str:
    def kinds(by_type: Json) -> str:
        return ", ".join(f"{count:,} {kind}" for kind, count in by_type.items()) or "0"

    rows = [
        (one["instance"], f"{one['reachable_keys']:,}", kinds(one["misplaced_by_type"]))
        for one in report["instances"]
    ]
    if report["quarantined_keys"]:
        rows.append(("quarantine", "0", kinds(report["quarantined_by_type"])))
    advice = {
        "next_step": f"{store.suggest('audit', '--repair')} brings them back. {REPAIR_CAVEAT}"
    }
    return output.paragraphs(
        "{reachable_keys:,} keys are reachable and {hidden_keys:,} are hidden.".format_map(report),
        output.table([("INSTANCE", "REACHABLE", "HIDDEN"), *rows]),
        *(output.describe("Warning", warning | advice) for warning in report["warnings"]),
    )
