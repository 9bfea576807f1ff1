"""A claim's real size counts, and not the size that was asked for."""

import pytest

from tests.support.operator import claim, plain

slow = pytest.mark.slow


def growable_class(bench):
    name = bench.kubectl.namespace
    fields = {"apiVersion": "storage.k8s.io/v1", "allowVolumeExpansion": True}
    bench.kubectl.apply(plain("StorageClass", name, provisioner="example.com/none", **fields))
    return name


def bind(bench, name, size):
    bench.set_status("pvc", name, phase="Bound", capacity={"storage": size})


def spec_of(bench, name="orders-data"):
    return bench.get("api/v1", "persistentvolumeclaims", name)["spec"]


def requested(bench, name="orders-data"):
    return spec_of(bench, name)["resources"]["requests"]["storage"]


@pytest.fixture
def resize(bench):
    """Of a store that serves on 1Gi."""
    storage = {"size": "1Gi", "storageClassName": growable_class(bench)}
    bench.serve(storage=storage)
    bind(bench, "orders-data", "1Gi")

    def resize(size):
        bench.apply(storage=storage | {"size": size})
        return bench.until("the edit to be seen", bench.status)

    return resize


@slow
def test_a_growth_that_the_driver_refuses_degrades_the_store_and_can_be_lowered(bench, resize):
    assert (resize("100Ti")["claimSize"], requested(bench)) == ("1Gi", "100Ti")
    error = {"type": "ControllerResizeError", "status": "True", "message": "over 16 TiB"}
    bench.set_status("pvc", "orders-data", conditions=[error])
    status = bench.until_condition("Degraded", "ResizeStuck")
    assert "still has 1Gi (ControllerResizeError: over 16 TiB)" in status["Degraded"]["message"]
    bench.until("the Event", lambda: bench.events()[-1]["reason"] == "ResizeStuck")

    resize("2Gi")
    assert requested(bench) == "2Gi"
    bench.set_status("pvc", "orders-data", capacity={"storage": "2Gi"}, conditions=None)
    assert bench.until_condition("Degraded", "Healthy")["claimSize"] == "2Gi"


@slow
def test_a_failure_that_only_an_event_tells_is_shown_and_a_fix_by_hand_stays(bench, resize):
    resize("100Ti")
    bench.add_event("PersistentVolumeClaim", "orders-data", "VolumeResizeFailed", "too large")
    assert "too large" in bench.until_condition("Degraded", "ResizeStuck")["Degraded"]["message"]
    bench.patch("pvc", "orders-data", {"spec": {"resources": {"requests": {"storage": "3Gi"}}}})
    bind(bench, "orders-data", "3Gi")
    status = bench.until_condition("Degraded", "Healthy")
    bench.full_pass()
    assert requested(bench) == "3Gi"
    assert resize("3Gi")["warnings"] == [] and status["Stalled"]["status"] == "False"


@slow
def test_a_growth_that_nothing_takes_up_is_stuck_after_ten_minutes(bench, resize):
    assert resize("2Gi")["warnings"] == []
    bench.kubectl(
        *("annotate", "--overwrite", "pvc", "orders-data"),
        "kiwistore.io/spec-size-since=2020-01-01T00:00:00+00:00",
    )
    assert "ten minutes" in bench.until_condition("Degraded", "ResizeStuck")["Degraded"]["message"]


@slow
def test_a_move_to_a_smaller_claim_does_not_grow_it(bench):
    bench.kubectl.apply(claim("small", storageClassName=growable_class(bench)))
    bind(bench, "small", "1Gi")
    bench.apply(storage={"size": "9Gi"})
    bench.until_condition("Reconciling", "WaitingForPod")
    bench.apply(storage={"size": "9Gi", "existingClaim": "small"})
    status = bench.until("the edit to be seen", bench.status)
    assert (status["claimSize"], requested(bench, "small")) == ("1Gi", "1Gi")
    assert [warning["reason"] for warning in status["warnings"]] == ["ClaimSmaller"]
    bench.apply(storage={"size": "2Gi", "existingClaim": "small"})
    bench.until("the growth", lambda: requested(bench, "small") == "2Gi")


def test_a_claim_with_no_class_gets_one_that_is_named_later(bench):
    bench.apply()
    bench.until_condition("Reconciling", "WaitingForPod")
    bench.apply(storage={"size": "1Gi", "storageClassName": "fast"})
    bench.until_condition("Stalled", "NoProblem")
    assert spec_of(bench)["storageClassName"] == "fast"
    bench.apply(storage={"size": "1Gi", "storageClassName": "other"})
    bench.until_condition("Stalled", "StorageClassDiffers")
