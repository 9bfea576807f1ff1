"""Each alert, run by promtool on a story. No alert may fire but those that the story names."""

import re
import shutil
import subprocess

import pytest
import yaml

from charts.generate import CHECKOUT, OPERATOR_CHART
from tests.charts.helm import render

PROMTOOL = shutil.which("promtool")
pytestmark = pytest.mark.skipif(not PROMTOOL, reason="needs promtool, which comes with Prometheus")

MANUAL = (CHECKOUT / "docs" / "monitoring.md").read_text()
SEVERITIES = dict(re.findall(r"^\| \[(Kiwi\w+)\]\S+ \| (\w+) \|", MANUAL, re.MULTILINE))
MINUTES = 300  # one sample each

HEALTHY = {
    "kiwi_operator_leader": 1,
    'kiwi_operator_passes_total{result="ok"}': f"0+9x{MINUTES}",
    'kiwi_operator_passes_total{result="error"}': 0,
    "kiwi_operator_store_ready": 1,
    "kiwi_operator_store_stopped": 0,
    "kiwi_operator_store_stalled": 0,
    "kiwi_operator_store_reconciling": 0,
    "up": 1,
    "kiwistore_serving": 1,
    "kiwistore_stopped": 0,
    "kiwistore_engine_failures_total": 7,
    'kiwistore_instance_level0_files{db_instance="0"}': 19,
    "kiwistore_level0_slowdown_files": 20,
    "kiwistore_router_requests_turned_away_total": 4,
    "kiwistore_volume_capacity_bytes": 100,
    "kiwistore_volume_free_bytes": 15,
    "kiwistore_wal_sync_age_seconds": 1,
    "kiwistore_reshard_in_progress": 0,
    "kiwistore_backup_due_timestamp_seconds": 7 * 86400,
    "kiwistore_backup_consecutive_failures": 0,
}
NO_OPERATOR = {name: None for name in HEALTHY if name.startswith("kiwi_operator")}
NO_SIDECAR = {name: None for name in HEALTHY if name.startswith("kiwistore")}
DOWN = {"kiwi_operator_store_ready": 0, "kiwistore_serving": 0}
RESHARDING = {"kiwistore_reshard_in_progress": 1, "kiwistore_reshard_progress_ratio": 0.5}


def waiting(reason):
    return RESHARDING | {f'kiwistore_reshard_waiting{{reason="{reason}"}}': 1}


def reconciling(reason, values=1):
    return {f'kiwi_operator_store_reconciling{{reason="{reason}"}}': values}


# The series that differ from HEALTHY, and the minute at which each alert begins.
STORIES = {
    "a healthy store": ({}, {}),
    "only a standby": (NO_OPERATOR | {"kiwi_operator_leader": 0}, {"KiwiOperatorDown": 10}),
    "one failed pass": ({'kiwi_operator_passes_total{result="error"}': f"0x3 1x{MINUTES}"}, {}),
    "failing passes": (
        {'kiwi_operator_passes_total{result="error"}': f"0+1x{MINUTES}"},
        {"KiwiOperatorFailing": 16},
    ),
    "a restart": (dict.fromkeys(DOWN, f"1 0 0 0 1x{MINUTES}"), {}),
    "down by both accounts": (DOWN, {"KiwiStoreDown": 5}),
    "no pod": (DOWN | NO_SIDECAR | {"up": None}, {"KiwiStoreDown": 5}),
    "down with no operator": (DOWN | NO_OPERATOR, {"KiwiStoreDown": 5, "KiwiOperatorDown": 10}),
    "stopped": (DOWN | {"kiwi_operator_store_stopped": 1}, {}),
    "held stopped by the operator": (DOWN | {"kiwistore_stopped": 1}, {"KiwiStoreDown": 5}),
    "stopped with no operator": (
        DOWN | NO_OPERATOR | {"kiwistore_stopped": 1},
        {"KiwiOperatorDown": 10},
    ),
    "a long restore": (
        DOWN | reconciling("CheckingVolume") | {"kiwistore_restore_progress_ratio": 0},
        {},
    ),
    "stalled": ({'kiwi_operator_store_stalled{reason="ClaimLost"}': 1}, {"KiwiStoreStalled": 5}),
    "one wait after another": (
        reconciling("UpdatingPod", "1x19 stale")
        | reconciling("SidecarUnreachable", f"_x20 1x{MINUTES}"),
        {"KiwiStoreNotSettling": 30},
    ),
    "an edit behind a reshard": (reconciling("WaitingForReshard"), {}),
    "a sidecar of 0.1.0": (NO_SIDECAR | {"up": None}, {"KiwiStoreUnmonitored": 15}),
    "failed scrapes with no operator": (
        NO_SIDECAR | NO_OPERATOR | {"up": 0},
        {"KiwiStoreUnmonitored": 15, "KiwiOperatorDown": 10},
    ),
    "a warning": ({'kiwistore_warning{reason="KeysMisplaced"}': 1}, {"KiwiStoreWarning": 60}),
    "two crashes": ({"kiwistore_engine_failures_total": f"0x40 1 2x{MINUTES}"}, {}),
    "many crashes": (
        {"kiwistore_engine_failures_total": f"0x40 1+1x{MINUTES}"},
        {"KiwiEngineCrashing": 43},
    ),
    "one instance behind": (
        {'kiwistore_instance_level0_files{db_instance="1"}': 20},
        {"KiwiWritesSlowed": 10},
    ),
    "requests turned away": (
        {"kiwistore_router_requests_turned_away_total": f"0+1x{MINUTES}"},
        {"KiwiRouterTurningAway": 11},
    ),
    "a filling volume": (
        {"kiwistore_volume_free_bytes": f"14x99 4x{MINUTES}"},
        {"KiwiVolumeFillingUp": 15, "KiwiVolumeAlmostFull": 102},
    ),
    "a hung disk": ({"kiwistore_wal_sync_age_seconds": f"1+60x{MINUTES}"}, {"KiwiWalSyncLate": 3}),
    "a long reshard": (RESHARDING | {"kiwistore_reshard_progress_ratio": f"0+0.001x{MINUTES}"}, {}),
    "a stuck reshard": (RESHARDING, {"KiwiReshardStuck": 30}),
    "a distant switch window": (waiting("AwaitingSwitchWindow"), {}),
    "a forgotten approval": (waiting("AwaitingApproval"), {"KiwiReshardWaiting": 120}),
    "a missed backup": (
        {"kiwistore_backup_due_timestamp_seconds": 3600},
        {"KiwiBackupTooOld": 186},
    ),
    "a backup that takes an hour": (
        {"kiwistore_backup_due_timestamp_seconds": f"0x60 86400x{MINUTES}"},
        {},
    ),
    "backups put off by a stop": (
        DOWN
        | {"kiwi_operator_store_stopped": 1}
        | {"kiwistore_stopped": 1, "kiwistore_backup_consecutive_failures": 1}
        | {"kiwistore_backup_due_timestamp_seconds": 0},
        {},
    ),
    "no backups declared": ({name: None for name in HEALTHY if "backup" in name}, {}),
    "a retry that works": ({"kiwistore_backup_consecutive_failures": f"1x10 0x{MINUTES}"}, {}),
    "failing backups": ({"kiwistore_backup_consecutive_failures": 2}, {"KiwiBackupFailing": 30}),
}


def series(selector, values):
    """With the labels that the PodMonitors give it."""
    name, _, own = selector.rstrip("}").partition("{")
    job = "kiwi-operator" if name.startswith("kiwi_operator") else "kiwistore"
    is_of_a_store = job == "kiwistore" or "_store_" in name
    place = 'namespace="shop",store="orders"' if is_of_a_store else 'namespace="kiwi-system"'
    return {
        "series": f'{name}{{job="{job}",{place},{own}}}',
        "values": values if isinstance(values, str) else f"{values}x{MINUTES}",
    }


def firing_at(minute, starts):
    """What has fired so far, so that a false alarm that has ended is seen too."""
    samples = []
    for name in (name for name, start in starts.items() if start <= minute):
        place = "" if "Operator" in name else 'namespace="shop",store="orders"'
        labels = f'{{alertname="{name}",severity="{SEVERITIES[name]}",{place}}}'
        samples.append({"labels": labels, "value": 1})
    fired = 'max_over_time(ALERTS{alertstate="firing"}[1d])'
    expression = f"sum by (alertname, severity, namespace, store) ({fired})"
    return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": samples}


def run_promtool(directory, test, **settings):
    made = render(OPERATOR_CHART, prometheusRule={"enabled": True} | settings)
    (directory / "rules.yaml").write_text(yaml.dump(made["PrometheusRule/kiwi-operator"]["spec"]))
    tests = [{"interval": "1m"} | one for one in test]
    (directory / "tests.yaml").write_text(yaml.dump({"rule_files": ["rules.yaml"], "tests": tests}))
    command = [PROMTOOL, "test", "rules", "tests.yaml"]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def inputs(changes):
    return [series(*item) for item in (HEALTHY | changes).items() if item[1] is not None]


def test_alerts_begin_when_they_should_and_no_others_do(tmp_path):
    assert {name for _, starts in STORIES.values() for name in starts} == set(SEVERITIES)
    tests = []
    for story, (changes, starts) in STORIES.items():
        minutes = {MINUTES, *starts.values(), *(start - 1 for start in starts.values())}
        checks = [firing_at(minute, starts) for minute in sorted(minutes)]
        tests.append({"name": story, "input_series": inputs(changes), "promql_expr_test": checks})
    run_promtool(tmp_path, tests)


def test_an_alert_has_its_summary_its_runbook_and_the_users_labels_as_text(tmp_path):
    team = {"team": "{{ $value }} & co"}
    alert = {
        "exp_labels": {"namespace": "shop", "store": "orders", "severity": "critical"} | team,
        "exp_annotations": {
            "summary": "The backup of shop/orders is 3h 0m 0s overdue.",
            "runbook_url": "https://example.com/monitoring.md#kiwibackuptooold",
        },
    }
    checks = [
        {"eval_time": "3h", "alertname": "KiwiBackupTooOld", "exp_alerts": [alert]},
        {"eval_time": "3h", "alertname": "KiwiStoreDown", "exp_alerts": []},
    ]
    given = inputs(DOWN | {"kiwistore_backup_due_timestamp_seconds": 0})
    run_promtool(
        tmp_path,
        [{"input_series": given, "alert_rule_test": checks}],
        alertLabels=team,
        runbookUrl="https://example.com/monitoring.md",
        disabledAlerts=["KiwiStoreDown"],
    )
