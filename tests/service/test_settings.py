import subprocess
from pathlib import Path

import pytest
import redis

from kiwi_model.refusal import Refusal
from kiwi_model.settings import (
    USER_SETTINGS,
    check_settings,
    parse_password,
    render_config,
    share_out,
)
from kiwi_sandbox.tools import find_engine
from tests.service.pod import ask
from tests.support.engines import real_kiwi
from tests.support.serving import serving


def refusal_of(function, *arguments, **options):
    with pytest.raises(Refusal) as caught:
        function(*arguments, **options)
    return caught.value


def render(**changes):
    values = {
        "data_dir": Path("/data/my store"),
        "db_instance_num": 3,
        "address": "0.0.0.0",
        "port": 6379,
        "password": None,
        "settings": {},
    }
    return render_config(**values | changes)


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("maxmemory", "1", "SettingUnknown"),
        ("Memory", "1G", "SettingUnknown"),
        ("memory\nport", "1", "SettingUnknown"),
        ("data-dir", "/elsewhere", "SettingManaged"),
        ("rocksdb-compression-type", "bz2", "SettingInvalid"),
        ("db-instance-num", "4", "SettingManaged"),
        ("rocksdb-num-levels", "3", "SettingManaged"),
        ("raft-node-id", "1", "SettingUnsupported"),
        ("cluster-node-id", "1", "SettingUnsupported"),
        ("memory", "1Gi", "SettingInvalid"),
        ("memory", "1,5G", "SettingInvalid"),  # Kiwi would read 15G
        ("memory", "1.5G", "SettingInvalid"),
        ("memory", "99999999T", "SettingInvalid"),
        ("memory", "1G\ndata-dir=/elsewhere", "SettingInvalid"),
        ("memory", "1G\n", "SettingInvalid"),
        ("memory", "1#G", "SettingInvalid"),
        ("memory", "", "SettingInvalid"),
        ("rocksdb-write-buffer-size", "64MB", "SettingInvalid"),
        ("rocksdb-write-buffer-size", "64", "SettingInvalid"),
        ("rocksdb-max-open-files", "2147483648", "SettingInvalid"),
        ("runtime-network-threads", "0", "SettingInvalid"),
        ("runtime-network-threads", "\N{ARABIC-INDIC DIGIT FOUR}", "SettingInvalid"),
        ("vector-enabled", "maybe", "SettingInvalid"),
        pytest.param("vector-max-k", "9" * 10_000, "SettingInvalid", id="huge"),
    ],
)
def test_a_bad_setting_is_refused_by_name(key, value, reason):
    refusal = refusal_of(check_settings, {key: value})
    assert refusal.reason == reason
    assert key.split()[0] in str(refusal)
    assert "\n" not in str(refusal)
    assert len(str(refusal)) < 400


def test_a_near_miss_gets_a_suggestion():
    refusal = refusal_of(check_settings, {"rocksdb_max_open_files": "100"})
    assert refusal.finding.next_step == "Did you mean rocksdb-max-open-files?"


@pytest.mark.parametrize("key", ["requirepass", "requirepas", "masterauth"])
def test_a_password_among_the_settings_is_not_echoed(key):
    assert "hunter2" not in str(refusal_of(check_settings, {key: "hunter2"}))


@pytest.mark.parametrize("saved", [b"a b", b"a b\n", b"a b\r\n", b"\xef\xbb\xbfa b\r\n"])
def test_a_password_is_read_as_editors_save_it(saved):
    assert parse_password(saved) == "a b"


@pytest.mark.parametrize(
    "saved",
    [
        b"",
        b"\n",
        b"hunter2#x",
        b" hunter2",
        b"hunter2 \n",
        "hunter2\N{NO-BREAK SPACE}".encode(),
        b"hunter2\n\n",
        b"hunter2\nport=7000",
        b"hunter2\0",
        b"hunter2\xff",
        "hunter2".encode("utf-16"),
        pytest.param(b"hunter2" * 74, id="long"),
    ],
)
def test_a_password_that_kiwi_would_misread_is_refused_unseen(saved):
    refusal = refusal_of(parse_password, saved)
    assert refusal.reason == "PasswordInvalid"
    assert "hunter2" not in str(refusal)


def test_the_config_has_one_line_for_each_value():
    assert render(address="::", password="a=b c", settings={"memory": "64 mb"}).splitlines() == [
        "binding=[::]",
        "port=6379",
        "data-dir=/data/my store",
        "db-instance-num=3",
        "memory=64 mb",
        "requirepass=a=b c",
    ]


@pytest.mark.parametrize("path", ["/data/#1/db", "/data\nport=7000", "/data/\udcff"])
def test_a_path_that_kiwi_would_cut_short_is_refused(path):
    assert refusal_of(render, data_dir=Path(path)).reason == "PathUnsupported"


@real_kiwi
@pytest.mark.parametrize("key", USER_SETTINGS)
def test_kiwi_knows_every_setting_that_we_offer(key, tmp_path):
    """Kiwi fails on a bad value only if it knows the key. The bad port keeps it from serving."""
    config = tmp_path / "kiwi.conf"
    config.write_text(f"port=1\n{key}=?\n")
    done = subprocess.run(
        [find_engine().path, "-c", config], capture_output=True, text=True, cwd=tmp_path, timeout=60
    )
    assert done.returncode == 1
    assert "port" not in done.stderr.replace(str(config), "")


def test_the_engine_serves_with_every_setting_and_an_awkward_password(volume):
    candidates = ["yes", "ZSTD", "65536", "4"]
    settings = {
        key: next(filter(setting.accepts, candidates)) for key, setting in USER_SETTINGS.items()
    }
    password = "a=b \"c\" $HOME 'd' \\n"
    with serving(volume, 3, settings=settings, password=password) as service:
        assert ask(service.address, "SET", "k", "v", password=password) == "OK"
        with pytest.raises(redis.AuthenticationError):
            ask(service.address, "GET", "k")
        assert password not in service.output


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"memory": "268435456", "rocksdb-max-background-jobs": "2"}),
        ({"memory": "0"}, {"memory": "0"}),
        ({"memory": "1"}, {"memory": "1"}),
        ({"memory": "8MB", "share-block-cache": "No"}, {"memory": "8MB"}),
        ({"runtime-network-threads": "9"}, {"runtime-network-threads": "3"}),
        ({"runtime-storage-threads": "4"}, {"runtime-storage-threads": "2"}),
        ({"runtime-storage-threads": "1"}, {"runtime-storage-threads": "1"}),
    ],
)
def test_four_engines_share_what_one_would_have(settings, expected):
    assert share_out(settings, 4).items() >= expected.items()
    assert share_out(settings, 1) == settings
