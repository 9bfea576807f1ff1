"""The operator beside the recorded sidecar of 0.2.0, and beside ones that know less or more."""

import copy
import json

from kiwi_model.launcher import launcher_script
from tests.support.operator import report, request
from tests.support.releases import RECORDED, of_a_later_release

REPORTS = RECORDED["reports"]
STABLE = REPORTS["stable"]
PINNED = {"sidecar": {"image": "ours:0.2.0"}}
NO_FLUSH = {"router": {"disabledCommands": ["FLUSHALL"]}}
BACKUP = {"backup": {"url": "local:///backups"}}


def inherit(bench, kind, **fields):
    """A store with the StatefulSet that the operator of 0.2.0 gave it."""
    bench.apply(paused=True, **fields)
    stateful_set = copy.deepcopy(RECORDED["stateful_sets"][kind])
    owner = bench.kubectl.get("kiwistore", "orders")["metadata"]
    stateful_set["metadata"]["namespace"] = owner["namespace"]
    stateful_set["metadata"]["ownerReferences"][0]["uid"] = owner["uid"]
    options = "--server-side", "--field-manager=kiwi-operator", "--filename=-"
    bench.kubectl("apply", *options, stdin=json.dumps(stateful_set))
    bench.apply(**fields)
    bench.until_condition("Reconciling", "WaitingForPod")
    bench.start_pod(STABLE)
    return bench.until_condition("Reconciling", "Settled")


def containers(bench):
    pod = bench.template()
    return [one["name"] for one in pod["initContainers"] + pod["containers"]]


def login(bench):
    return bench.secret("orders-connection")["url"].removeprefix("redis://").partition(":")[0]


def test_a_sidecar_with_no_router_may_pass_over_the_latency_budget(bench):
    inherit(bench, "default", router={"latencyCpu": "100m"})
    told = len(bench.sidecar.declarations)
    bench.full_pass()
    assert (len(bench.sidecar.declarations), bench.mounted()["latency_cpu"]) == (told, 0.1)


def test_a_pod_of_0_2_0_stays_with_a_url_that_it_accepts_until_it_is_replaced(bench):
    status = inherit(bench, "default", **BACKUP)
    assert status["sidecar"] == {
        "image": "ours:0.2.0",
        "outdated": True,
        "capabilities": ["Backups"],
    }
    assert (bench.stateful_set()["metadata"]["generation"], login(bench)) == (1, "")
    assert bench.mounted()["backup"]["url"] == bench.sidecar.declarations[-1].backup.url

    told = len(bench.sidecar.declarations), bench.mounted()
    bench.apply(**BACKUP, **NO_FLUSH, reshard={"dbInstanceNum": 4})
    status = bench.until_condition("Stalled", "SidecarTooOld")
    assert status["Ready"]["status"] == "True"
    for words in ("router.disabledCommands", "release 0.2.0", "kubectl kiwi restart"):
        assert words in status["Stalled"]["message"]
    assert (len(bench.sidecar.declarations), bench.mounted()) == told
    assert (bench.stateful_set()["metadata"]["generation"], bench.sidecar.intents) == (1, [])

    bench.apply(**BACKUP, **NO_FLUSH, podAnnotations={"kiwistore.io/restarted-at": "now"})
    bench.until_condition("Reconciling", "UpdatingPod")
    bench.full_pass()
    assert (containers(bench), login(bench)) == (["sidecar", "kiwi", "router"], "")
    assert len(bench.sidecar.declarations) == told[0]
    assert bench.mounted()["disabled_commands"] == ["flushall"]  # before the new pod can start

    bench.delete_pod()
    bench.until_condition("Reconciling", "WaitingForPod")
    assert (bench.mounted()["disabled_commands"], login(bench)) == (["flushall"], "default")


def test_a_pod_of_0_2_0_keeps_its_password_through_a_reshard(bench):
    inherit(bench, "default")
    connection = bench.secret("orders-connection")
    bench.sidecar.recorded = REPORTS["catching_up"]
    bench.put_secret("mine", {"password": "next"})
    bench.apply(reshard={"dbInstanceNum": 4}, auth={"passwordSecretRef": {"name": "mine"}})
    bench.until_condition("Reconciling", "WaitingForReshard")
    assert bench.secret("orders-connection") == connection


def test_a_store_pinned_to_0_2_0_gets_that_releases_pod_at_every_edit(bench):
    inherit(bench, "pinned", **PINNED, **BACKUP)
    template, mounted = bench.template(), bench.mounted()
    template["containers"][0]["command"][2] = launcher_script().replace("$", "$$")
    bench.delete_pod()
    bench.apply(**PINNED, **BACKUP, nodeSelector={"disk": "ssd"})
    bench.until_condition("Reconciling", "WaitingForPod")
    # What later releases have added to every pod, and that sidecar passes over.
    template["containers"][0]["resources"] = {"requests": {"cpu": "200m"}}
    limit = bench.container("sidecar")["env"][-1]
    assert limit["name"] == "KIWISTORE_ENGINE_MEMORY_LIMIT"
    template["initContainers"][0]["env"].append(limit)
    platform = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    assert bench.template() == template | {"nodeSelector": platform | {"disk": "ssd"}}
    assert (bench.mounted(), login(bench)) == (mounted, "")


def test_a_store_that_is_pinned_back_loses_its_router_and_gets_it_again(bench):
    same_volume = dict(report(store_id=STABLE["store_id"]))
    bench.apply(**NO_FLUSH)
    bench.start_pod(**same_volume)
    bench.until_condition("Reconciling", "Settled")

    # Started from the mounted file, the old sidecar would serve with FLUSHALL enabled.
    bench.apply(**PINNED, **NO_FLUSH)
    bench.until_condition("Reconciling", "UpdatingPod")
    assert (bench.mounted()["stopped"], bench.mounted()["needs"]) == (True, [])
    bench.delete_pod()
    bench.start_pod(REPORTS["stopped"])
    bench.until("a pod with no router", lambda: containers(bench) == ["sidecar", "kiwi"])
    bench.finish_rollout()
    message = bench.until_condition("Stalled", "SidecarTooOld")["Stalled"]["message"]
    assert "Remove spec.sidecar.image" in message
    assert (bench.sidecar.declarations, bench.mounted()["stopped"]) == ([], True)

    bench.sidecar.recorded = STABLE
    bench.apply(**PINNED)
    bench.until_condition("Reconciling", "Settled")
    assert (bench.mounted()["stopped"], login(bench)) == (False, "")

    # The tag has been moved to a later release, which cannot serve without a router.
    bench.sidecar.recorded = None
    bench.sidecar.set(**same_volume)
    bench.patch("pod", "orders-0", {"metadata": {"annotations": {"restarted": "yes"}}})
    bench.until("the router", lambda: "router" in containers(bench))


def test_a_pinned_image_is_told_all_once_its_sidecar_has_said_what_it_supports(bench):
    bench.serve(sidecar={"image": "ours:custom"}, **NO_FLUSH)
    bench.delete_pod()
    bench.until_condition("Reconciling", "WaitingForPod")
    assert (bench.mounted()["disabled_commands"], login(bench)) == (["flushall"], "default")
    assert bench.stateful_set()["metadata"]["generation"] == 1


def test_a_sidecar_that_would_make_an_empty_store_in_place_of_a_restore_is_told_nothing(bench):
    bench.apply(bootstrap={"restore": {"url": "local:///backups"}}, sidecar={"image": "ours:old"})
    bench.start_pod({name: value for name, value in REPORTS["empty"].items() if name != "version"})
    bench.until("a pod with no router", lambda: "router" not in containers(bench))
    bench.finish_rollout()
    status = bench.until_condition("Stalled", "SidecarTooOld")
    assert "bootstrap.restore" in status["Stalled"]["message"]
    assert (bench.sidecar.declarations, bench.mounted()["restore"]) == ([], None)


def test_a_sidecar_of_0_2_0_is_followed_through_a_reshard(bench):
    inherit(bench, "default")
    bench.sidecar.refusal_of_intents = RECORDED["refusals"]["stale_epoch"]["body"]
    bench.apply(reshard={"dbInstanceNum": 4})
    bench.until_condition("Stalled", "EpochMoved")
    assert bench.sidecar.intents[-1].model_dump(mode="json") == RECORDED["intents"]["reshard"]
    for name in ("preparing", "catching_up", "switching", "cleaning"):
        bench.sidecar.recorded = REPORTS[name]
        bench.until_condition("Resharding", REPORTS[name]["phase"])
    bench.sidecar.recorded = REPORTS["resharded"]
    status = bench.until_condition("Resharding", "ReshardFinished")
    assert (status["manifest"]["dbInstanceNum"], status["Reconciling"]["reason"]) == (4, "Settled")


def test_what_a_later_sidecar_says_is_shown_once_and_starts_nothing(bench):
    later = REPORTS["resharded"] | {"capabilities": ["Router", "Teleporting"]}
    bench.apply(dbInstanceNum=4)
    bench.start_pod(of_a_later_release(later))
    bench.until_condition("Reconciling", "Settled")

    bench.sidecar.recorded = of_a_later_release(later, phase="HandingOver", result="Postponed")
    bench.apply(dbInstanceNum=4, reshard={"dbInstanceNum": 5})
    status = bench.until_condition("Resharding", "ReshardPostponed")
    assert (status["phase"], status["Ready"]["status"]) == ("HandingOver", "True")
    bench.full_pass()
    assert bench.sidecar.intents == []
    assert [event["reason"] for event in bench.events()].count("ReshardPostponed") == 1

    bench.sidecar.recorded = of_a_later_release(later)
    bench.apply(dbInstanceNum=4, reshard={"dbInstanceNum": 6})
    bench.until("the request", lambda: request(6) in [one.request for one in bench.sidecar.intents])
