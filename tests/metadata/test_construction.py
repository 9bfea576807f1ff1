import subprocess
import sys

import pytest

from kiwi_metadata import UsageError, VersionedValue
from tests.metadata.policies import opened


@pytest.mark.parametrize(
    "url",
    [
        "",
        "memory",
        "/a/path",
        "local://relative",
        "local:///a/path\n",
        "s3://",
        "s3://key:secret@bucket/prefix",
        "gs://bucket",
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(UsageError, match="medium") as raised:
        VersionedValue(url, size=1)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": 1, "max_size": 1},
        {"size": 0},
        {"max_size": 2**32},
        {"size": 1, "name": "../up"},
        {"size": 1, "name": ""},
        {"size": 1, "opaque_capacity": 2**16},
        {"size": 1, "read_only": True, "delete_on_close": True},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError):
        VersionedValue("memory:", **options)


def test_bad_payloads_and_sequences_change_nothing(memory_url):
    with opened(memory_url) as value:
        for payload in (5, "text"):
            with pytest.raises(TypeError):
                value.write(payload)
        for sequence in (0, -1, 2**64):
            with pytest.raises(UsageError):
                value.prepare(sequence, b"one")
        assert (value.version, value.last_prepared) == (0, 0)


def test_importing_and_constructing_load_nothing_heavy_and_touch_nothing(tmp_path):
    script = f"""
import sys
from kiwi_metadata import VersionedValue
VersionedValue("s3://bucket/prefix", size=1).close()
VersionedValue("local://{tmp_path}/meta", size=1).close()
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"asyncio", "boto3", "botocore", "pydantic"} & set(modules)
    ours = {name.split(".")[0] for name in modules if name.startswith("kiwi_")}
    assert ours == {"kiwi_metadata"}
    assert list(tmp_path.iterdir()) == []
