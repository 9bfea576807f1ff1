"""Runs the operator on kopf.

Only `on.event` handlers are used. Every other kind either adds a finalizer or keeps its progress
in annotations.
"""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

import kopf
from kubernetes.aio.client import ApiClient, Configuration

from kiwi_operator.children.pod import PodDefaults
from kiwi_operator.feed import Feed
from kiwi_operator.kube import kinds, login
from kiwi_operator.kube.api import PAGE_SIZE, Api, ApiError
from kiwi_operator.kube.cache import Cache
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.queue import WorkQueue
from kiwi_operator.reasons import StartupReason
from kiwi_operator.reconcile.sidecar import new_session
from kiwi_operator.reconcile.store import Reconciler
from kiwi_operator.resource.base import MANAGER
from kiwi_sidecar.refusal import Refusal

logger = logging.getLogger(__name__)

RESYNC_SECONDS = 120
STUCK_PASS_SECONDS = 600


async def run(
    *,
    kubeconfig: str | None,
    namespaces: Sequence[str],
    defaults: PodDefaults,
    health_url: str | None,
) -> None:
    """Returns after SIGINT or SIGTERM."""
    configuration = await login.load_configuration(kubeconfig)
    async with ApiClient(configuration) as client, new_session() as session:
        cluster = Cluster(Api(client), Cache())
        queue = WorkQueue(Reconciler(cluster, session, defaults))
        feed = Feed(cluster, namespaces, queue.wake)
        await _first_resync(feed, configuration)
        resyncs = asyncio.create_task(_resync_forever(feed))
        logger.info("Watching %s", ", ".join(namespaces) or "all namespaces")
        try:
            await kopf.operator(
                registry=_registry(configuration, feed, queue),
                settings=_settings(),
                standalone=True,
                # kopf's default needs the user's name, and a container's user often has none.
                identity=MANAGER,  # type: ignore[arg-type]
                clusterwide=not namespaces,
                namespaces=namespaces,
                liveness_endpoint=health_url,
            )
        finally:
            resyncs.cancel()
            await queue.close()


async def _first_resync(feed: Feed, configuration: Configuration) -> None:
    try:
        await feed.resync()
    except ApiError as error:
        raise Refusal(
            StartupReason.CLUSTER_UNUSABLE,
            expected=f"to list KiwiStores and their objects at {configuration.host}",
            found=str(error).rstrip("."),
            next_step="Check that the CRD is installed and that the operator has the chart's role.",
        ) from None


async def _resync_forever(feed: Feed) -> None:
    while True:
        await asyncio.sleep(RESYNC_SECONDS)
        try:
            await feed.resync()
        except ApiError as error:
            logger.warning("The resync failed, and will be tried again: %s", error)
        except Exception:
            logger.exception("The resync failed, and will be tried again")


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # which would need the right to list CRDs and namespaces
    settings.posting.enabled = False
    settings.networking.request_timeout = 60
    settings.watching.server_timeout = 600
    settings.watching.client_timeout = 660
    settings.watching.chunk_size = PAGE_SIZE
    settings.queueing.idle_timeout = 1
    for kind, selector in kinds.WATCHED.items():
        if selector:
            settings.watching.label_selectors[kind.api_version, kind.plural] = selector
    return settings


def _registry(configuration: Configuration, feed: Feed, queue: WorkQueue) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.ConnectionInfo:
        return await login.connection_info(configuration)

    @kopf.on.probe(registry=registry)
    async def progress(**_: Any) -> str:
        if feed.silent:
            raise kopf.PermanentError(f"The watch of {feed.silent[0].plural} has gone silent.")
        if queue.longest_pass_seconds > STUCK_PASS_SECONDS:
            raise kopf.PermanentError("A pass over a store is stuck.")
        return "ok"

    # Without this, kopf would wait for the stores' tasks as if they were hung handlers.
    @kopf.on.cleanup(registry=registry)
    async def stop_working(**_: Any) -> None:
        await queue.close()

    def watch(kind: kinds.Kind) -> None:
        @kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=registry)
        async def note(event: kopf.RawEvent, **_: Any) -> None:
            feed.on_event(kind, dict(event["object"]), deleted=event["type"] == "DELETED")

    for kind in kinds.WATCHED:
        watch(kind)
    return registry
