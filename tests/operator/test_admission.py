"""What the API server refuses by itself, with no operator running."""

import json

import pytest

from kiwi_sandbox.processes import wait_for
from tests.support.cluster import new_namespace
from tests.support.operator import CHECKOUT, store

S3 = {"url": "s3://bucket/orders", "credentialsSecretRef": {"name": "s3"}}


@pytest.fixture
def kubectl(plane):
    """The namespace goes first, so that protected stores can go too."""
    kubectl = new_namespace(plane)
    yield kubectl
    kubectl("delete", "namespace", kubectl.namespace, "--wait=false")
    delete = "delete", "kiwistores", "--all"
    wait_for("the stores to go", lambda: not kubectl.attempt(*delete).returncode)


def refusal(kubectl, body, *options):
    result = kubectl.attempt("apply", "--filename=-", *options, stdin=json.dumps(body))
    assert result.returncode == 1
    return result.stderr


def report(kubectl, **status):
    patch = json.dumps({"status": status})
    kubectl("patch", "kiwistore", "orders", "--subresource=status", "--type=merge", "-p", patch)


def on_disk(count, routing="Kiwi"):
    return {"dbInstanceNum": count, "routing": routing}


def ready(value):
    return {
        "type": "Ready",
        "status": value,
        "reason": "Any",
        "message": "",
        "lastTransitionTime": "2030-01-01T00:00:00Z",
        "observedGeneration": 1,
    }


def protected_store(kubectl):
    kubectl.apply(store())
    wait_for(
        "the policy to be in force",
        lambda: kubectl.attempt("delete", "kiwistore", "orders", "--dry-run=server").returncode,
    )


def test_an_edit_of_the_topology_is_refused_with_both_values_and_the_way_to_do_it(kubectl):
    kubectl.apply(store())
    report(kubectl, manifest=on_disk(3))
    count = refusal(kubectl, store(dbInstanceNum=4))
    assert "dbInstanceNum from 3 to 4" in count
    assert "spec.reshard" in count
    assert "reshard: {dbInstanceNum: 4}" in count
    assert "routing from Kiwi to Redis" in refusal(kubectl, store(routing="Redis"), "--server-side")


def test_neither_a_missing_nor_a_supplied_status_lets_an_edit_through(kubectl):
    kubectl.apply(store())
    edited = store(dbInstanceNum=4, reshard={"dbInstanceNum": 4})
    assert "from 3 to 4" in refusal(kubectl, edited | {"status": {"manifest": on_disk(4)}})


def test_a_finished_reshard_can_be_folded_and_the_fold_cannot_be_reverted(kubectl):
    kubectl.apply(store(reshard={"dbInstanceNum": 4, "routing": "Redis"}))
    report(kubectl, manifest=on_disk(4, "Redis"))
    assert "from 3 to 5" in refusal(kubectl, store(dbInstanceNum=5))
    kubectl.apply(store(dbInstanceNum=4, routing="Redis"))
    assert "from 4 to 3" in refusal(kubectl, store(routing="Redis"), "--server-side")


def test_only_a_store_refused_before_it_had_data_can_be_given_any_topology(kubectl):
    kubectl.apply(store(routing="Redis"))
    report(kubectl, phase="Refused")
    kubectl.apply(store(dbInstanceNum=2))
    report(kubectl, storeId="some-id")
    assert "from 2 to 5" in refusal(kubectl, store(dbInstanceNum=5))
    report(kubectl, storeId=None, manifest=on_disk(4))
    assert "from 2 to 5" in refusal(kubectl, store(dbInstanceNum=5))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (store(dbInstanceNum=0), "greater than or equal to 1"),
        (store(dbInstanceNum=257), "less than or equal to 256"),
        (store(reshard={"dbInstanceNum": 257}), "less than or equal to 256"),
        (store(reshard={"approval": "Manual"}), "give the target"),
        (store(reshard={"dbInstanceNum": 4, "rateLimit": "0"}), "spec.reshard.rateLimit"),
        (
            store(reshard={"routing": "Kiwi", "switchWindow": {"start": "02:00", "end": "02:00"}}),
            "start and end must differ",
        ),
        (store(image=None), "spec.image is required"),
        (store(router={"disabledCommands": ["KEYS", "FLUSHAL"]}), "FLUSHAL is not a command"),
        (store(router={"disabledCommands": ["FLUSHALL,KEYS"]}), "one name in each item"),
        (store(router={"disabledCommands": ["auth"]}), "clients need to connect"),
        (
            store(router={"disableCommands": ["KEYS"]}),
            'unknown field "spec.router.disableCommands"',
        ),
        *(
            (store(router={"latencyCpu": value}), 'not negative, such as 500m, "0.5" or 0')
            for value in (-1, "-500m", "half", "500M", "")
        ),
        (store(resources={"limits": {"cpu": "1.2.3"}}), "spec.resources.limits.cpu"),
        (store(reshard={"slots": [{"last": 1}]}), "spec.reshard.slots[].first is required"),
        (store(backup={"url": "s3://bucket"}), "needs credentialsSecretRef"),
        (store(backup=S3 | {"url": "s3://key:secret@bucket"}), "must be s3://BUCKET/PREFIX"),
        (store(backup=S3 | {"schedule": "0 0 2 * * *"}), "five cron fields"),
        (store(backup=S3 | {"schedule": "TZ=UTC 0 2 * *"}), "A time zone goes in timeZone"),
        (store(backup=S3 | {"retention": {"last": 0}}), "spec.backup.retention.last"),
        (store(backup={"url": "local:///kiwistore-claim/backups"}), "would be lost with the pod"),
        (store(backup={"url": "local:////dev/shm"}), "or with the store's own volume"),
        (store(backup={"url": "local:///backups/../kiwistore-scratch"}), "local:///DIRECTORY"),
        (store(sidecar={"backupClaim": "orders-data"}), "is the store's own claim"),
        (store(bootstrap={"restore": S3, "adopt": {"path": "a"}}), "adopt or restore, not both"),
        (store(bootstrap={"restore": S3 | {"backup": "../a"}}), "spec.bootstrap.restore.backup"),
        (store(storage={}), "give a size"),
        (store(storage={"size": "10m"}), "spec.storage.size"),
        (store(storage={"size": "10GB"}), "such as 512Mi, 10Gi"),
        (store(resources={"limits": {"memory": "8GB"}}), "spec.resources.limits.memory"),
        (
            store(reshard={"routing": "Kiwi", "switchWindow": {"start": "2:00", "end": "04:00"}}),
            "two digits for the hour",
        ),
        (store(storage={"existingClaim": "a", "storageClassName": "b"}), "its own storage class"),
        (store(config={"memory": "1GB", "memroy": "1GB"}), "memroy is not a Kiwi setting"),
        (store(config={"db-instance-num": 4}), "db-instance-num is not a Kiwi setting"),
        (store(config={"raft-node-id": 1}), "raft-node-id is not a Kiwi setting"),
        (store(bootstrap={"adopt": {"path": "/data"}}), "relative to the claim's root"),
        (store(bootstrap={"adopt": {"path": "a/../../b"}}), "relative to the claim's root"),
        (store(podLabels={"kiwistore.io/store": "other"}), "the operator sets"),
        (store("n" * 53), "at most 52 characters"),
        (store("orders.eu"), "no dots"),
        (store("1st"), "start with a letter"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_by_name(plane, body, message):
    assert message in refusal(plane.kubectl, body, "--dry-run=server")


MISSPELT = {
    "spec.deletionProtecton": store(deletionProtecton=False),
    "spec.dbInstanceNun": store(dbInstanceNum=None, dbInstanceNun=3),
    "spec.storage.sise": store(storage={"sise": "1Gi"}),
    "spec.reshard.aproval": store(reshard={"dbInstanceNum": 4, "aproval": "Manual"}),
    "spec.reshard.slots[].instanse": store(
        reshard={"slots": [{"first": 0}, {"first": 1, "instanse": 2}]}
    ),
    "spec.backup.retention.dayly": store(backup=S3 | {"retention": {"dayly": 7}}),
    "spec.bootstrap.restor": store(bootstrap={"restor": S3}),
    "reshard": store() | {"reshard": {"dbInstanceNum": 4}},
}


@pytest.mark.parametrize("field", MISSPELT)
def test_a_misspelt_field_is_named_even_to_a_client_that_asks_for_no_validation(plane, field):
    message = refusal(plane.kubectl, MISSPELT[field], "--dry-run=server", "--validate=false")
    assert f'unknown field "{field}"' in message


def test_neither_a_patch_nor_a_server_side_apply_drops_a_misspelt_field(kubectl):
    kubectl.apply(store())
    edited = MISSPELT["spec.reshard.aproval"]
    patch = kubectl.attempt("patch", "kiwistore/orders", "--type=merge", "-p", json.dumps(edited))
    for message in (patch.stderr, refusal(kubectl, edited, "--server-side")):
        assert 'unknown field "spec.reshard.aproval"; use one of approval, ' in message
    assert "reshard" not in kubectl.get("kiwistore", "orders")["spec"]


def test_the_size_only_grows_but_a_growth_that_never_happened_can_be_reverted(kubectl):
    kubectl.apply(store(storage={"size": "900Mi"}))
    kubectl.apply(store(storage={"size": "2Gi"}))
    assert "evaluating rule" not in refusal(kubectl, store(storage={"size": "3GB"}))
    assert "from 2Gi to 0.5Gi:" in refusal(kubectl, store(storage={"size": "0.5Gi"}))
    assert "from 2Gi to 2G:" in refusal(kubectl, store(storage={"size": "2G"}))
    report(kubectl, claimSize="900Mi")
    assert "only grows" in refusal(kubectl, store(storage={"size": "899Mi"}))
    kubectl.apply(store(storage={"size": "900Mi"}))
    kubectl.apply(store(storage={"size": "500Mi", "existingClaim": "smaller"}))


def test_a_store_changes_claims_only_while_not_serving(kubectl):
    kubectl.apply(store(storage={"existingClaim": "typo"}))
    kubectl.apply(store())
    report(kubectl, conditions=[ready("True")])
    assert "cannot change existingClaim" in refusal(kubectl, store(storage={"existingClaim": "b"}))
    other_class = store(storage={"size": "1Gi", "storageClassName": "b"})
    assert "cannot change storageClassName" in refusal(kubectl, other_class)
    report(kubectl, conditions=[ready("False")])
    kubectl.apply(store(storage={"existingClaim": "restored"}))


def test_a_store_that_nobody_has_looked_at_is_not_up_to_date(kubectl):
    kubectl.apply(store())
    assert kubectl.get("kiwistore", "orders")["status"] == {"observedGeneration": -1}


def test_a_forced_apply_cannot_delete_a_store(kubectl):
    protected_store(kubectl)
    uid = kubectl.get("kiwistore", "orders")["metadata"]["uid"]
    assert "use spec.reshard" in refusal(kubectl, store(dbInstanceNum=4), "--force")
    assert kubectl.get("kiwistore", "orders")["metadata"]["uid"] == uid

    kubectl.apply(store(deletionProtection=False))
    kubectl("delete", "kiwistore", "orders")
    assert not kubectl.get("kiwistore", "orders")


def test_protection_does_not_hang_the_deletion_of_a_namespace(kubectl):
    protected_store(kubectl)
    every_store = f"/apis/kiwistore.io/v1alpha1/namespaces/{kubectl.namespace}/kiwistores"
    assert "deletionProtection" in kubectl.attempt("delete", "--raw", every_store).stderr
    kubectl("delete", "namespace", kubectl.namespace, "--wait=false")
    wait_for("the delete", lambda: not kubectl.attempt("delete", "--raw", every_store).returncode)
    assert not kubectl.get("kiwistore", "orders")


def test_every_example_is_accepted(kubectl):
    accepted = kubectl("apply", f"--filename={CHECKOUT / 'examples'}", "--dry-run=server")
    assert len(accepted.splitlines()) == len(list((CHECKOUT / "examples").glob("*.yaml"))) > 0
