"""Runs the operator on kopf.

Only an `on.event` handler is used. Every other kind either adds a finalizer or keeps its progress
in annotations. A store's objects are watched by the feed, not by kopf: it would list them
again, and hold them all parsed at once, which takes 400 KiB for each store.

The operator acts only while it holds the Lease: see `lead`. Our client and
kopf's use one set of credentials.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, product, repeat
from typing import Any

import kopf
import yaml
from kopf._cogs.clients.watching import WatchingError
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration
from prometheus_client import start_http_server
from yarl import URL

from kiwi_model.refusal import Refusal
from kiwi_operator import metrics
from kiwi_operator.children.pod import PodDefaults
from kiwi_operator.controller.concurrency import PassLimiter
from kiwi_operator.controller.feed import Feed
from kiwi_operator.controller.queue import WorkQueue
from kiwi_operator.kube import kinds
from kiwi_operator.kube.api import PAGE_SIZE, Api, ApiError
from kiwi_operator.kube.cache import Cache, Key
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.kube.lease import Lease
from kiwi_operator.reasons import StartupReason
from kiwi_operator.reconcile.restarts import Rollout
from kiwi_operator.reconcile.sidecar import new_session
from kiwi_operator.reconcile.store import Reconciler
from kiwi_operator.resource.base import MANAGER

logger = logging.getLogger(__name__)

RESYNC_SECONDS = 120
STUCK_PASS_SECONDS = 600
RETRY_SECONDS = 2


@dataclass(frozen=True)
class Options:
    kubeconfig: str | None
    namespaces: Sequence[str]
    defaults: PodDefaults
    roll_sidecars: bool
    lease: Key | None
    lease_seconds: int
    health_url: str | None
    metrics_url: URL | None


async def run(options: Options) -> None:
    """Returns after SIGINT or SIGTERM. A standby watches too, so that it can act at once."""
    configuration = await load_configuration(options.kubeconfig)
    if options.metrics_url:
        _serve_metrics(options.metrics_url)
    async with ApiClient(configuration) as client, new_session() as session:
        cluster, limiter = Cluster(Api(client), Cache()), PassLimiter()
        rollout = Rollout(is_wanted=options.roll_sidecars)
        reconciler = Reconciler(cluster, session, options.defaults, limiter, rollout)
        queue = WorkQueue(reconciler, limiter)
        await queue.close()
        metrics.QUEUE_DEPTH.set_function(lambda: limiter.waiting)
        feed = Feed(cluster, options.namespaces, queue.wake)
        with _needed(
            f"to list KiwiStores and their objects at {configuration.host}",
            "Check that the CRD is installed and that the operator has the chart's role.",
        ):
            await feed.resync()
        lease = None
        if options.lease:
            lease = Lease(cluster.api, options.lease, options.lease_seconds)
            with _needed(
                f"to use Lease {options.lease}",
                "Check that its namespace exists and that the operator has the chart's role there.",
            ):
                await lease.claim()
        logger.info("Watching %s", ", ".join(options.namespaces) or "all namespaces")
        try:
            for restarts in count():
                tasks = [
                    asyncio.create_task(job)
                    for job in (
                        lead(lease, queue, reconciler),
                        feed.resync_forever(RESYNC_SECONDS),
                        *(feed.follow(*one) for one in product(kinds.CHILDREN, feed.scopes)),
                    )
                ]
                registry = _registry(configuration, feed, queue, tasks, restarts)
                try:
                    return await _run_kopf(registry, options)
                except WatchingError as error:  # kopf ends at any error in a watch but a 410
                    logger.warning("The watch of stores failed, and will be tried again: %s", error)
                    metrics.ERRORS.labels("api").inc()
                finally:
                    await _stop(tasks)
        finally:
            if lease:
                await lease.release()


async def _run_kopf(registry: kopf.OperatorRegistry, options: Options) -> None:
    await kopf.operator(
        registry=registry,
        settings=_settings(),
        standalone=True,
        # kopf's default needs the user's name, and a container's user often has none.
        identity=MANAGER,  # type: ignore[arg-type]
        clusterwide=not options.namespaces,
        namespaces=options.namespaces,
        liveness_endpoint=options.health_url,
    )


async def _stop(tasks: Sequence[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


def _serve_metrics(url: URL) -> None:
    try:
        start_http_server(url.port or 0, url.host or "", registry=metrics.REGISTRY)
    except OSError as error:
        raise Refusal(
            StartupReason.METRICS_PORT_UNUSABLE,
            expected=f"to listen at {url}",
            found=str(error.strerror),
            next_step="Give --metrics-url a free port and one of this machine's addresses.",
        ) from None


@contextlib.contextmanager
def _needed(expected: str, next_step: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise Refusal(
            StartupReason.CLUSTER_UNUSABLE,
            expected=expected,
            found=str(error).rstrip("."),
            next_step=next_step,
        ) from None


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # which would need the right to list CRDs and namespaces
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None  # its SIGKILL would hit kopf's next run
    settings.networking.request_timeout = 60
    settings.networking.error_backoffs = repeat(RETRY_SECONDS)  # or kopf ends in a minute
    settings.watching.server_timeout = 600
    settings.watching.client_timeout = 660
    settings.watching.chunk_size = PAGE_SIZE
    settings.queueing.idle_timeout = 1
    return settings


def _registry(
    configuration: Configuration,
    feed: Feed,
    queue: WorkQueue,
    tasks: Sequence[asyncio.Task[None]],
    restarts: int,
) -> kopf.OperatorRegistry:
    # After a restart the first login waits too. There, unlike between two runs, kopf sees signals.
    registry, logins = kopf.OperatorRegistry(), count(restarts)

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.ConnectionInfo:
        """kopf logs in again after a 401, and ends if it is given what it had. So each differs."""
        if number := next(logins):
            await asyncio.sleep(RETRY_SECONDS)
        return replace(await connection_info(configuration), priority=number)

    @kopf.on.probe(registry=registry)
    async def progress(**_: Any) -> str:
        if any(task.done() for task in tasks):
            raise kopf.PermanentError("The operator has stopped working.")
        if feed.silent:
            raise kopf.PermanentError(f"The watch of {feed.silent[0].plural} has gone silent.")
        if queue.longest_pass_seconds > STUCK_PASS_SECONDS:
            raise kopf.PermanentError("A pass over a store is stuck.")
        return "ok"

    # Without this, kopf would wait for the stores' tasks as if they were hung handlers.
    @kopf.on.cleanup(registry=registry)
    async def stop_working(**_: Any) -> None:
        await _stop(tasks)

    @kopf.on.event(kinds.STORE.api_version, kinds.STORE.plural, registry=registry)
    async def note(event: kopf.RawEvent, **_: Any) -> None:
        feed.on_event(kinds.STORE, dict(event["object"]), deleted=event["type"] == "DELETED")

    return registry


async def lead(lease: Lease | None, queue: WorkQueue, reconciler: Reconciler) -> None:
    """Runs until it is cancelled. One that loses the Lease becomes a standby again."""
    if lease is None:
        async with _acting(queue, reconciler):
            await asyncio.Event().wait()
    while lease:
        logger.info("Standing by for Lease %s, as %s", lease.key, lease.identity)
        await lease.acquire()
        logger.info("Took Lease %s", lease.key)
        async with _acting(queue, reconciler):
            await lease.hold()
        logger.warning("Lost Lease %s", lease.key)


@contextlib.asynccontextmanager
async def _acting(queue: WorkQueue, reconciler: Reconciler) -> AsyncIterator[None]:
    queue.open()
    metrics.LEADER.set(1)
    for key in reconciler.cluster.cache.keys(kinds.STORE):
        queue.wake(key)
    try:
        yield
    finally:
        await queue.close()
        reconciler.forget_all()
        metrics.LEADER.set(0)


async def load_configuration(kubeconfig: str | None) -> Configuration:
    """Never falls back to `~/.kube/config`: an operator acts on whatever cluster it reaches."""
    # No limit on connections: each watch keeps one, and the Lease must never wait for one.
    configuration = Configuration(
        connection_pool_maxsize=0, client_session_kwargs={"trust_env": False}
    )
    try:
        if kubeconfig:
            await config.load_kube_config(  # type: ignore[no-untyped-call]
                kubeconfig, client_configuration=configuration, persist_config=False
            )
        else:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
    except (config.ConfigException, OSError, yaml.YAMLError) as error:
        # A YAML error quotes the file, which holds credentials.
        found = "a file that is not YAML" if isinstance(error, yaml.YAMLError) else str(error)
        raise Refusal(
            StartupReason.NO_CREDENTIALS,
            expected=f"a kubeconfig at {kubeconfig}" if kubeconfig else "a pod's service account",
            found=found.rstrip("."),
            next_step="Outside a cluster, set KUBECONFIG or pass --kubeconfig.",
        ) from None
    return configuration


async def connection_info(configuration: Configuration) -> kopf.ConnectionInfo:
    """kopf's own login prefers a pod's service account to a kubeconfig that was asked for."""
    header = await configuration.get_api_key_with_prefix("BearerToken")
    scheme, _, token = (header or "").rpartition(" ")
    return kopf.ConnectionInfo(
        server=configuration.host,
        ca_path=configuration.ssl_ca_cert,
        insecure=not configuration.verify_ssl,
        scheme=scheme or None,
        token=token or None,
        certificate_path=configuration.cert_file,
        private_key_path=configuration.key_file,
        proxy_url=configuration.proxy,
    )
