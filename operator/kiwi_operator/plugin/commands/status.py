from concurrent.futures import ThreadPoolExecutor

import click

from kiwi_operator.plugin import Json, options, output, watching
from kiwi_operator.plugin.kubectl import Kubectl
from kiwi_operator.plugin.output import Exit
from kiwi_operator.plugin.overview import describe_list, describe_store
from kiwi_operator.plugin.snapshot import Snapshot
from kiwi_operator.plugin.store import Store, list_stores

_PODS_AT_ONCE = 8


def run(
    store: Store | None,
    everywhere: bool,
    selector: str | None,
    recorded: bool,
    watch: bool,
    timeout: float | None,
) -> None:
    options.check_waiting(waits=watch, timeout=timeout)
    if watch and (recorded or store is None):
        raise click.UsageError("--watch needs a NAME, and does not go with --recorded.")
    if store is None:
        snapshots = _look_at_all(everywhere, selector, recorded)
        output.emit(
            {"stores": list(map(_document, snapshots))}, describe_list(snapshots, everywhere)
        )
        return
    if everywhere or selector:
        raise click.UsageError("Give either a NAME, or -A and -l.")
    if watch:
        snapshot = watching.await_idle(store, timeout)
    else:
        snapshot = Snapshot(store.read()) if recorded else store.look()
    output.emit(_document(snapshot), describe_store(store, snapshot))
    if snapshot.unreachable and output.exit_status(snapshot.unreachable.reason) is Exit.UNREACHABLE:
        raise click.exceptions.Exit(Exit.UNREACHABLE)
    if not snapshot.is_healthy:
        raise click.exceptions.Exit(Exit.UNWELL)


def _look_at_all(everywhere: bool, selector: str | None, recorded: bool) -> list[Snapshot]:
    kubectl = Kubectl(**options.kubectl_flags())
    resources = list_stores(kubectl, everywhere=everywhere, selector=selector)
    if recorded:
        return list(map(Snapshot, resources))
    with ThreadPoolExecutor(_PODS_AT_ONCE) as pool:
        answers = pool.map(Store.ask_status, (Store.of(kubectl, one) for one in resources))
        return list(map(Snapshot, resources, answers))


def _document(snapshot: Snapshot) -> Json:
    metadata = snapshot.resource["metadata"]
    return {
        "name": metadata["name"],
        "namespace": metadata["namespace"],
        "healthy": snapshot.is_healthy,
        "degraded": (snapshot.degradation or {}).get("reason"),
        "live": snapshot.live.document if snapshot.is_live else None,
        "unreachable": snapshot.unreachable and dict(snapshot.unreachable.finding),
        "recorded": snapshot.recorded,
        "recorded_is_stale": snapshot.staleness is not None,
    }
