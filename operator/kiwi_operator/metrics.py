"""The operator's metrics. Those of a store come from here too when its sidecar cannot give any."""

from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kiwi_operator.kube.cache import Key
from kiwi_operator.resource.spec import Spec
from kiwi_operator.resource.status import ConditionType, Status

_PREFIX = "kiwi_operator"

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, text: str, label: str, values: str) -> Counter:
    """Every series starts at 0, so that `increase` sees the first event."""
    counter = Counter(f"{_PREFIX}_{name}", text, [label], registry=REGISTRY)
    for value in values.split():
        counter.labels(value)
    return counter


BUILD = Info(f"{_PREFIX}_build", "The operator's release.", registry=REGISTRY)
LEADER = Gauge(f"{_PREFIX}_leader", "1 if this process acts on stores.", registry=REGISTRY)
QUEUE_DEPTH = Gauge(f"{_PREFIX}_queue_depth", "Stores that wait for a turn.", registry=REGISTRY)
PASS_DURATION = Histogram(
    f"{_PREFIX}_pass_duration_seconds", "How long a pass over a store took.", registry=REGISTRY
)
PASSES = _counter("passes", "Passes over a store.", "result", "ok conflict error")
ERRORS = _counter("errors", "What went wrong.", "source", "api sidecar lease resync internal")
API_REQUESTS = _counter(
    "api_requests", "Requests to the API server, but for watches.", "method", "GET POST PATCH"
)

_STORE_GAUGES = {
    "ready": "1 if the store's Service leads to a serving Kiwi.",
    "paused": "1 if spec.paused is set.",
    "stopped": "1 if spec.stopped is set.",
    "stalled": "1, with the reason, if somebody must act.",
    "degraded": "1, with the worst reason, if the store has a fault, even though it may serve.",
    "reconciling": "1, with the reason, if the store is on its way to its spec.",
    "sidecar_reachable": "1 if the sidecar answered the last call.",
    "sidecar_outdated": "1 if the pod is not as this operator would make it.",
    "backup_last_success_timestamp_seconds": "When the last good backup began, or 0.",
    "backup_last_failure_timestamp_seconds": "When a backup last failed, or 0.",
}


class _Reading(NamedTuple):
    value: float
    reason: str | None = None


class _Stores(Collector):
    def __init__(self) -> None:
        self._readings: dict[Key, dict[str, _Reading]] = {}

    def note(self, key: Key, spec: Spec | None, status: Status, *, is_reachable: bool) -> None:
        readings = {
            "ready": _Reading(_condition(status, ConditionType.READY).value),
            "paused": _Reading(spec is not None and spec.paused),
            "stopped": _Reading(spec is not None and spec.stopped),
            "stalled": _condition(status, ConditionType.STALLED),
            "degraded": _condition(status, ConditionType.DEGRADED),
            "reconciling": _condition(status, ConditionType.RECONCILING),
        }
        if spec:  # or else the sidecar was not asked
            readings["sidecar_reachable"] = _Reading(is_reachable)
            readings["sidecar_outdated"] = _Reading(
                bool(status.sidecar and status.sidecar.outdated)
            )
        if spec and spec.backup:
            success = status.backup.last_success if status.backup else None
            failure = status.backup.last_failure if status.backup else None
            readings["backup_last_success_timestamp_seconds"] = _Reading(
                success.started_at.timestamp() if success else 0
            )
            readings["backup_last_failure_timestamp_seconds"] = _Reading(
                failure.ended_at.timestamp() if failure else 0
            )
        self._readings[key] = readings

    def forget(self, key: Key) -> None:
        self._readings.pop(key, None)

    def forget_all(self) -> None:
        self._readings.clear()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        stores = self._readings.copy()  # a scrape has a thread of its own
        for name, text in _STORE_GAUGES.items():
            family = GaugeMetricFamily(f"{_PREFIX}_store_{name}", text)
            for key, readings in stores.items():
                if reading := readings.get(name):
                    labels = {"namespace": key.namespace, "store": key.name}
                    if reading.reason is not None:
                        labels["reason"] = reading.reason
                    family.add_sample(family.name, labels, reading.value)
            yield family


def _condition(status: Status, kind: ConditionType) -> _Reading:
    condition = status.condition(kind)
    return _Reading(1, condition.reason) if condition and condition.holds else _Reading(0, "")


STORES = _Stores()
REGISTRY.register(STORES)
