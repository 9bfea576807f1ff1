"""What Helm's commands do to a store. The test writes the status, so there is no operator."""

import pytest

from charts.generate import STORE_CHART
from kiwi_operator.manifests import cluster_objects
from kiwi_sandbox.processes import wait_for
from tests.charts.helm import Helm
from tests.support.cluster import api_server, new_namespace
from tests.support.operator import Bench, store

VALUES = store()["spec"] | {"networkPolicy": {"enabled": True}}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster"), cluster_objects()) as plane:
        plane.kubectl.apply(store())
        deletion = "delete", "kiwistore", "orders", "--dry-run=server"
        wait_for("the deletion policy", lambda: plane.kubectl.attempt(*deletion).returncode)
        yield plane


@pytest.fixture
def helm(plane, helm_version):
    helm = Helm(new_namespace(plane), helm_version)
    helm("install", "orders", STORE_CHART, **VALUES)
    set_count_on_disk(helm, 3)
    return helm


def set_count_on_disk(helm, count):
    status = {"manifest": {"dbInstanceNum": count, "routing": "Kiwi"}}
    Bench(helm.kubectl).patch("kiwistore", "orders", {"status": status}, "--subresource=status")


def upgrade(settings):
    return "upgrade", "orders", STORE_CHART, "--reset-then-reuse-values", f"--set={settings}"


def the_store(helm):
    return helm.kubectl.get("kiwistore", "orders")


def the_policy(helm):
    return helm.kubectl.get("networkpolicy", "orders-kiwi")


def test_no_kind_of_upgrade_edits_the_count_or_replaces_the_store(helm):
    before = the_store(helm)
    force = ["--force-replace", "--server-side=false"] if "4." in helm.version else ["--force"]
    for options in [], force:
        assert "spec.reshard" in helm.refusal(*upgrade("dbInstanceNum=4"), *options)
        assert the_store(helm) == before

    helm(*upgrade("image=kiwi:2"), *force)
    after = the_store(helm)
    assert after["spec"] == before["spec"] | {"image": "kiwi:2"}
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert after["status"] == before["status"]


def test_a_rollback_withdraws_a_reshard_but_cannot_undo_a_fold(helm):
    helm(*upgrade("reshard.dbInstanceNum=4"))
    helm("rollback", "orders", "1")
    assert "reshard" not in the_store(helm)["spec"]

    helm(*upgrade("reshard.dbInstanceNum=4"))
    set_count_on_disk(helm, 4)
    helm(*upgrade("dbInstanceNum=4,reshard=null"))
    folded = the_store(helm)
    assert (folded["spec"]["dbInstanceNum"], folded["spec"].get("reshard")) == (4, None)

    assert "from 4 to 3" in helm.refusal("rollback", "orders")
    assert the_store(helm) == folded
    helm("upgrade", "orders", STORE_CHART, **VALUES | {"dbInstanceNum": 4, "image": "kiwi:2"})
    assert the_store(helm)["spec"] == folded["spec"] | {"image": "kiwi:2"}


def test_an_uninstall_leaves_a_protected_store_behind_its_policy(helm):
    before = the_store(helm), the_policy(helm)
    assert "[KiwiStore] orders" in helm("uninstall", "orders")
    assert (the_store(helm), the_policy(helm)) == before

    helm("install", "orders", STORE_CHART, **VALUES)
    assert the_store(helm)["metadata"]["uid"] == before[0]["metadata"]["uid"]
    helm(*upgrade("deletionProtection=false"))
    helm("uninstall", "orders")
    assert (the_store(helm), the_policy(helm)) == ({}, {})


def test_a_policy_that_is_turned_off_stops_applying_although_it_was_to_be_kept(helm):
    helm(*upgrade("networkPolicy.enabled=false"))
    assert the_policy(helm)["spec"]["podSelector"]["matchLabels"]["kiwistore.io/store"] == ""
    helm(*upgrade("image=kiwi:2"))
    assert not the_policy(helm)
