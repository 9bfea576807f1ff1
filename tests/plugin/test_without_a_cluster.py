"""Bad input, a cluster that is not there, the pictures, and what a start has to import."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner

from kiwi_model.protocol import BackupFailure, BackupReport, Transfer
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.reshard.request import SlotRange
from kiwi_model.status import StoreStatus
from kiwi_model.topology.model import Topology
from kiwi_operator.plugin import editing, overview, planning
from kiwi_operator.plugin.cli import kiwi as command_line
from kiwi_operator.plugin.cli import main
from kiwi_operator.plugin.picture import SlotMap
from kiwi_operator.plugin.snapshot import Goal, LiveStatus, Snapshot
from kiwi_operator.plugin.store import Store
from tests.support.releases import RECORDED, of_a_later_release


@pytest.fixture
def run(tmp_path):
    """With no kubectl to be found, so nothing can be reached."""
    return lambda line: CliRunner(env={"PATH": str(tmp_path)}).invoke(command_line, line)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("reshard orders", "Give a target"),
        ("reshard orders --to 0", "1<=x<=256"),
        ("reshard orders --to 4 --rate-limit 50", "with a unit"),
        ("reshard orders --to 4 --switch-window 25:00-02:00", "daily span"),
        ("reshard orders --to 4 --switch-window 1:00-2:00 --time-zone Mars", "time zone"),
        ("reshard orders --to 4 --time-zone UTC", "needs a --switch-window"),
        ("reshard orders --to 4 --fold --print-patch", "nothing to wait for"),
        ("reshard orders --to 4 --timeout 5", "needs --watch"),
        ("plan orders --move 16384:1", "The last is 16383"),
        ("approve orders 1234", "16 hex digits"),
        ("status -- --all", "not a store's name"),
        ("status orders -A", "either a NAME"),
        ("status orders --context ''", "empty"),
        ("cli orders -x", "needs a COMMAND"),
        ("cli orders PING --json", "not as JSON"),
        ("cli orders LRANGE list 0 -1", "No such option"),
        ("restart", "either a NAME"),
        ("restart orders --outdated", "either a NAME"),
    ],
)
def test_bad_input_is_named_before_anything_is_called(run, line, complaint):
    result = run(line)
    assert result.exit_code == 2
    assert complaint in result.stderr


def test_words_are_not_expanded_on_windows(monkeypatch):
    words, given = ("MSET", "*", "$PATH", "~", "v"), []
    monkeypatch.setattr("click.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr("sys.argv", ["kubectl-kiwi", "cli", "orders", *words])
    monkeypatch.setattr("kiwi_operator.plugin.commands.cli.run", lambda **one: given.append(one))
    with pytest.raises(SystemExit, match="0"):
        main()
    assert [one["words"] for one in given] == [words]


def test_a_missing_kubectl_is_named(run):
    result = run("-o json status kiwistore/orders")
    assert (result.exit_code, json.loads(result.stdout)["reason"]) == (1, "KubectlMissing")


def test_the_command_line_loads_no_large_library():
    script = "import sys, kiwi_operator.plugin.cli as cli\n"
    script += "cli.kiwi(['reshard', '--help'], standalone_mode=False); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "click" in loaded
    assert not loaded & {"pydantic", "kubernetes", "kopf", "aiohttp", "rich", "yaml"}


def live_status(**fields):
    return LiveStatus.from_document(RECORDED["status_commands"]["stable"] | fields)


def redis_map(*ranges):
    live = {"db_instance_num": len(ranges), "routing": "Redis", "slot_count": 16384}
    return SlotMap.of(
        live_status(**live, instances=[{"slots": 1, "ranges": own} for own in ranges])
    )


def test_a_single_slot_shows_in_the_picture():
    before, after = (
        redis_map(["0-8191"], ["8192-16383"]),
        redis_map(["1-8191"], ["0", "8192-16383"]),
    )
    assert after.rows() == [":" + "#" * 31 + "." * 32, ":" + "." * 31 + "#" * 32]
    assert [row[:2] for row in before.rows(after, "-")] == ["-#", ".."]
    assert [row[:2] for row in after.rows(before, "+")] == [":#", "+."]


def test_slots_that_the_sidecar_left_out_are_not_guessed():
    assert redis_map(["0-255"], ["256-511"]).rows() == ["#." + "?" * 62, ".#" + "?" * 62]


def test_a_change_of_routing_marks_no_slot_since_the_hash_changes():
    kiwi_map = SlotMap.of(live_status(db_instance_num=2, routing="Kiwi", slot_count=65536))
    assert kiwi_map.rows(redis_map(["0-16383"]), "+") == ["#." * 32, ".#" * 32]


def snapshot(top, reshard, disk, pinned=()):
    spec = {"dbInstanceNum": top, "routing": "Redis"} | ({"reshard": reshard} if reshard else {})
    live = {"db_instance_num": disk, "routing": "Redis", "pinned": pinned, "reshard": None}
    return Snapshot({"spec": spec}, live_status(**live))


def test_another_target_keeps_the_terms_but_not_the_approval_or_the_pins():
    terms = {"approval": "Manual", "rateLimit": "1Mi"}
    block = {"dbInstanceNum": 4, "approvedPlan": "a" * 16, "slots": [{"first": 1, "instance": 3}]}
    seen = snapshot(3, block | terms, 3)
    target, pin = (
        Topology(db_instance_num=4, routing="Redis"),
        SlotRange(first=1, last=1, instance=3),
    )
    assert planning.choose_goal(seen, None, None, ()) == Goal(target, (pin,))
    other = planning.block_for(seen, planning.choose_goal(seen, 2, None, ()), {})
    assert other == {"dbInstanceNum": 2, "routing": "Redis"} | terms


@pytest.mark.parametrize(
    ("slots", "is_pending"),
    [({"first": 5, "instance": 1}, False), ({"first": 5}, True), ({"first": 10}, False)],
)
def test_chosen_slots_are_pending_until_the_volume_has_them(slots, is_pending):
    seen = snapshot(3, {"slots": [slots]}, 3, [{"first": 0, "last": 9, "instance": 1}])
    assert (seen.pending is not None) == is_pending


@pytest.mark.parametrize(
    ("metadata", "tool"),
    [
        ({"labels": {"app.kubernetes.io/instance": "shop"}}, None),
        ({"annotations": {"meta.helm.sh/release-name": "shop"}}, "Helm"),
        ({"annotations": {"argocd.argoproj.io/tracking-id": "shop"}}, "Argo CD"),
        ({"managedFields": [{"manager": "argocd-controller"}]}, "Argo CD"),
        (
            {
                "labels": {"helm.toolkit.fluxcd.io/name": "shop"},
                "annotations": {"meta.helm.sh/release-name": "shop"},
            },
            "Flux",
        ),
    ],
)
def test_the_tool_that_would_revert_an_edit_is_recognised(metadata, tool):
    assert editing.manager_of({"metadata": metadata}) == tool


def test_backups_are_shown_as_the_pod_has_them_and_not_as_they_were_recorded():
    noon = datetime(2030, 1, 1, 12, tzinfo=UTC)
    cause = Finding(reason="BackupUnreachable", expected="", found="", next_step="")
    report = BackupReport(
        url="s3://bucket",
        declared_at=noon,
        last_failure=BackupFailure(started_at=noon, ended_at=noon, cause=cause),
        running=Transfer.at(noon, 0.29, "sending"),
    )
    recorded = {"backup": {"nextAt": "2029-01-01T00:00:00Z"}}
    seen = Snapshot({"status": recorded}, live_status(backup=report.model_dump(mode="json")))
    assert overview._backup_rows(seen.backup) == {
        "Running backup": "29%  sending",
        "Last backup": None,
        "Last failed backup": "2030-01-01 12:00:00 UTC, BackupUnreachable",
        "Next backup": None,
    }


def ended(status, document):
    complaint = f"command terminated with exit code {status}\n"
    return subprocess.CompletedProcess((), status, json.dumps(document) + "\n", complaint)


class RecordedStore(Store):
    pod = "orders-0"

    def suggest(self, *words):
        return " ".join(words)

    def ask(self, *words):
        return of_a_later_release(RECORDED["reports"]["preparing"]["reshard"]["plan"])


def recorded_snapshot(live, **status):
    spec = RECORDED["specs"]["plain"] | {"routing": "Kiwi", "paused": False, "stopped": False}
    metadata = {"namespace": "shop", "name": "orders", "generation": 1}
    return Snapshot(
        {"metadata": metadata, "spec": spec, "status": status}, LiveStatus.from_document(live)
    )


def test_the_status_of_an_earlier_and_of_a_later_sidecar_is_shown():
    store, live = RecordedStore(None, "orders"), RECORDED["status_commands"]["preparing"]
    assert "from 3 to 4 instances" in overview.describe_store(store, recorded_snapshot(live))
    later = of_a_later_release(live, phase="HandingOver", routing="Ring", origin="Balancer")
    assert "HandingOver" in overview.describe_store(store, recorded_snapshot(later))
    refusal = RECORDED["refusals"]["no_backup"]["body"]
    with pytest.raises(Refusal) as raised:
        store._answer("backup", ended(3, of_a_later_release(refusal)))
    assert dict(raised.value.finding) == refusal


@pytest.mark.parametrize("recorded", RECORDED["status_commands"].values())
def test_a_status_is_printed_as_0_2_0_printed_it(recorded):
    printed = StoreStatus.from_document(recorded).to_document()
    added = [printed.pop(name) for name in ("compaction", "compacting", "usage")]
    assert added == [None] * 3
    assert json.dumps(printed) == json.dumps(recorded)


def test_a_compaction_that_is_due_is_shown():
    due = {"instances": [1, 0], "not_before": "2030-01-01T12:00:00Z"}
    seen = recorded_snapshot(RECORDED["status_commands"]["stable"] | {"compaction": due})
    text = overview.describe_store(RecordedStore(None, "orders"), seen)
    assert "instance 1 from 2030-01-01 12:00:00 UTC" in text


def test_disk_use_keys_and_traffic_are_shown():
    usage = {
        "volume_used_bytes": 3 << 30,
        "volume_free_bytes": 1 << 30,
        "keys_in_tables": 12345,
        "engine_memory_bytes": 64 << 20,
        "clients": 0,
        "requests_per_second": 1500,
    }
    seen = recorded_snapshot(RECORDED["status_commands"]["stable"] | {"usage": usage})
    text = overview.describe_store(RecordedStore(None, "orders"), seen)
    assert "3 GiB used (75%), 1 GiB free" in text
    assert "~12,345" in text
    assert "1,500.0 requests a second, 0 clients" in text


@pytest.mark.parametrize(("reason", "is_healthy"), [("BackupFailed", True), ("DiskFull", False)])
def test_a_degraded_store_shows_its_fault_and_is_unwell_if_writes_fail(reason, is_healthy):
    live = RECORDED["status_commands"]["stable"] | {"serving": True}
    warning = {"reason": reason, "expected": "", "found": "", "next_step": ""}
    conditions = [
        {"type": "Ready", "status": "True", "reason": "Serving", "message": ""},
        {"type": "Degraded", "status": "True", "reason": reason, "message": "In short."},
    ]
    manifest = {"dbInstanceNum": 3, "routing": "Kiwi", "slotMapVersion": live["slot_map_version"]}
    status = {"observedGeneration": 1, "manifest": manifest, "conditions": conditions}
    seen = recorded_snapshot(live | {"warnings": [warning]}, **status)
    for one in seen, Snapshot(seen.resource):
        text = overview.describe_store(RecordedStore(None, "orders"), one)
        assert f"True ({reason}): In short." in text
        assert overview.describe_list([one], False).endswith(reason)
        assert one.is_healthy == is_healthy


def test_the_fields_of_a_later_sidecar_are_passed_on():
    later = of_a_later_release(RECORDED["status_commands"]["preparing"])
    assert LiveStatus.from_document(later).document == later


def test_an_answer_that_is_no_status_is_named():
    assert RecordedStore(None, "orders").ask_status().reason == "SidecarFailed"


@pytest.mark.parametrize(
    ("capabilities", "words"), [(["Router"], "none fails"), (["Backups"], "must reconnect")]
)
def test_a_plan_says_whether_this_pods_clients_are_dropped(capabilities, words):
    live = of_a_later_release(RECORDED["status_commands"]["stable"])
    seen = recorded_snapshot(live, sidecar={"capabilities": capabilities})
    text = planning.propose(RecordedStore(None, "orders"), seen, {"dbInstanceNum": 4}).text
    assert words in text
    assert "After: 4 instances" in text


def test_a_printed_digest_is_never_a_number():
    text = editing._as_yaml({"approvedPlan": "12e4567890123456"})
    assert yaml.compose(text).value[0][1].style == '"'
