"""When backups are due. Berlin's clocks change on 28 March and 31 October 2027, at 01:00 UTC."""

from datetime import UTC, datetime, timedelta

import pytest

from kiwi_model.protocol import BackupFailure, BackupReport, BackupSettings, BackupSuccess
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.control.backups.history import next_slot, planned

CAUSE = Finding(reason="Some", expected="", found="", next_step="")


def utc(text):
    return datetime.fromisoformat(f"2027-{text}").replace(tzinfo=UTC)


def settings(schedule, zone="UTC"):
    return BackupSettings(url="s3://bucket", schedule=schedule, time_zone=zone)


def plan(schedule, *, succeeded=None, failed=None, in_a_row=1):
    history = {}
    if succeeded:
        times = dict.fromkeys(("started_at", "ended_at"), utc(succeeded))
        history["last_success"] = BackupSuccess(backup_id="", size_bytes=1, sent_bytes=1, **times)
    if failed:
        times = dict.fromkeys(("started_at", "ended_at"), utc(failed))
        history["last_failure"] = BackupFailure(cause=CAUSE, in_a_row=in_a_row, **times)
    report = BackupReport(url="s3://bucket", declared_at=utc("01-01 12:00"), **history)
    report = planned(report, settings(schedule))
    return report.due_at, report.next_at


@pytest.mark.parametrize(
    ("schedule", "after", "expected"),
    [
        ("0 3 * * *", "01-10 12:00", "01-11 02:00"),
        ("0 3 * * *", "07-10 12:00", "07-11 01:00"),
        ("0 3 * * *", "07-11 01:00", "07-12 01:00"),
        (" @Daily\n", "01-10 12:00", "01-10 23:00"),
        ("0 0 * * sun", "01-10 12:00", "01-16 23:00"),
        ("30 2 * * *", "03-27 12:00", "03-28 01:00"),  # 02:30 is skipped
        ("30 2 * * *", "10-30 12:00", "10-31 00:30"),  # the first of two
        ("30 2 * * *", "10-31 00:30", "11-01 01:30"),
        ("30 2 * * *", "10-31 01:10", "11-01 01:30"),  # from within the repeated hour
        ("@hourly", "10-31 00:00", "10-31 01:00"),
    ],
)
def test_a_schedule_follows_its_zones_clocks(schedule, after, expected):
    assert next_slot(settings(schedule, "Europe/Berlin"), utc(after)) == utc(expected)


@pytest.mark.parametrize(
    ("schedule", "zone"),
    [
        *((bad, "UTC") for bad in ("", "daily", "0 0 3 * * *", "61 * * * *", "0 0 30 2 *")),
        *((bad, "UTC") for bad in ("*/0 * * * *", "\xb2 * * * *", "TZ=UTC 0 3 * *", "1," * 999)),
        *(("@daily", bad) for bad in ("", "Mars/Olympus", "Europe", "../UTC", "a\0b")),
    ],
    ids=lambda text: ascii(text[:16]),
)
def test_a_bad_schedule_or_zone_is_refused(schedule, zone):
    with pytest.raises(Refusal, match="ScheduleInvalid"):
        next_slot(settings(schedule, zone), utc("01-01 00:00"))


def test_the_first_backup_is_due_when_it_is_declared_and_stays_so_through_failures():
    declared = utc("01-01 12:00")
    assert plan("@monthly") == plan(None) == (declared, declared)
    assert plan("@monthly", failed="01-05 00:00") == (declared, utc("01-05 00:00:10"))


def test_one_backup_makes_up_for_all_that_were_missed():
    assert plan("@hourly", succeeded="01-02 00:00") == (utc("01-02 01:00"),) * 2
    assert plan("@hourly", succeeded="01-09 07:20") == (utc("01-09 08:00"),) * 2


def test_retries_back_off_but_skip_no_slot():
    def delay(schedule, in_a_row):
        _, next_at = plan(
            schedule, succeeded="01-02 00:00", failed="01-03 00:00", in_a_row=in_a_row
        )
        return (next_at - utc("01-03 00:00")) / timedelta(seconds=1)

    assert [delay("@daily", count) for count in (1, 2, 3, 10**6)] == [10, 20, 40, 900]
    assert delay("*/5 * * * *", 99) == 300


def test_nothing_is_due_with_no_schedule_and_one_is_overdue_with_a_bad_one():
    assert plan(None, succeeded="01-02 00:00", failed="01-01 13:00") == (None, None)
    assert plan("nightly", succeeded="01-02 00:00") == (utc("01-02 00:00"), None)
