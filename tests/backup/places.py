"""A backup location as a test sees it, and what tests do to a stopped store."""

import contextlib
import hashlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import boto3
import pytest

from kiwi_model.backup.retention import Retention
from kiwi_model.refusal import Refusal
from kiwi_sidecar.backup.archive import archives
from kiwi_sidecar.backup.backing_up import BackupOptions, back_up
from kiwi_sidecar.backup.restoring import RestoreOptions, restore
from kiwi_sidecar.backup.storage.connecting import connect
from kiwi_sidecar.backup.storage.tasks import unreported
from kiwi_sidecar.formats.families import META
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.reshard.resharder import reshard_stopped
from kiwi_sidecar.volume.store import read_state
from tests.support.serving import wait_until
from tests.support.volumes import KIWI_STORE


class Place:
    """Reads and harms what is stored with boto3 and pathlib, as the manual describes it."""

    def __init__(self, url):
        self.url = url
        self._root = None
        if url.startswith("local://"):
            self._root = Path(url.removeprefix("local://"))
        else:
            self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
            self._prefix, self._client = f"{prefix}/", boto3.Session().client("s3")

    def back_up(self, volume, *, last=None, daily=None, timeout=30, **terms):
        objects = connect(self.url, timeout=timeout)
        return back_up(
            volume, objects, BackupOptions(retention=Retention(last=last, daily=daily), **terms)
        )

    def restore(self, volume, backup=None, *, timeout=30, **wish):
        reshard = partial(reshard_stopped, on_progress=unreported)
        objects = connect(self.url, timeout=timeout)
        return restore(volume, objects, RestoreOptions(backup=backup, **wish), reshard)

    def listed(self):
        found = archives(connect(self.url))
        return [one.id for archive in found for one in archive.catalogue().summaries]

    def keys(self, folder=""):
        if self._root:
            files = (path for path in self._root.rglob("*") if path.is_file())
            keys = [str(path.relative_to(self._root)) for path in files]
        else:
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix
            )
            names = (one["Key"] for page in pages for one in page.get("Contents", ()))
            keys = [name.removeprefix(self._prefix) for name in names if name[-1] != "/"]
        return {key for key in keys if f"{folder}/" in key}

    def read(self, key):
        if self._root:
            return (self._root / key).read_bytes()
        return self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)["Body"].read()

    def write(self, key, content):
        if self._root:
            (self._root / key).write_bytes(content)
        else:
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=content)

    def remove(self, key):
        if self._root:
            (self._root / key).unlink()
        else:
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def flip(self, key):
        self.write(key, flipped(self.read(key)))

    def entry(self, backup):
        return json.loads(self.read(entry_key(backup)).splitlines()[0])

    def index(self, backup):
        keys = piece_keys(backup, self.entry(backup)["index"])
        return json.loads(b"".join(map(self.read, keys)))

    def needs(self, backup):
        files = [self.entry(backup)["index"], *self.index(backup)["files"]]
        return {key for file in files for key in piece_keys(backup, file)}

    def table_key(self, backup):
        tables = (one for one in self.index(backup)["files"] if one["path"].endswith(".sst"))
        return piece_keys(backup, max(tables, key=lambda one: one["size"]))[0]

    def age(self, backup, **span):
        """As if it had been made that much earlier."""
        summary = self.entry(backup)["summary"]
        for name in ("started_at", "finished_at", "epoch_seen_at"):
            summary[name] = (datetime.fromisoformat(summary[name]) - timedelta(**span)).isoformat()
        self.rewrite(backup, summary=summary)

    def rewrite(self, backup, *, index=None, **changes):
        """With valid checksums, as another program could."""
        entry = self.entry(backup) | changes
        if index:
            content = json.dumps(index).encode()
            digest = hashlib.sha256(content).hexdigest()
            self.write(f"{backup.store_id}/pieces/{digest}", content)
            entry["index"] |= {"size": len(content), "digests": [digest]}
        self.write(entry_key(backup), framed(entry))


def entry_key(backup):
    return f"{backup.store_id}/backups/{backup.id}"


def piece_keys(backup, file):
    return [f"{backup.store_id}/pieces/{digest}" for digest in file["digests"]]


def framed(entry):
    line = json.dumps(entry).encode()
    return line + b"\n" + hashlib.sha256(line).hexdigest().encode() + b"\n"


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 4]) + content[middle + 1 :]


def put_string(volume, key, value, *, flush=True):
    """Into a stopped store of one instance. Returns what a dump must then show."""
    (instance,) = read_state(volume).layout.instances
    row = bytes([rows.STRING]) + value.encode("latin-1") + bytes(rows.PADDING + 16)
    with open_instance(volume / instance.path, Mode.READ_WRITE) as database:
        database.write([(META, rows.meta_key(key.encode()), row)])
        if flush:
            database.flush()
    return {key: {"key": key, "type": "string", "expire_at": None, "value": value}}


@contextlib.contextmanager
def refused(reason):
    with pytest.raises(Refusal) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value


@contextlib.contextmanager
def held_at(failpoints, moment, action):
    """Runs `action` in a thread, which stands at the failpoint during the block."""
    failpoints.arm(moment)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(action)
        try:
            wait_until(lambda: failpoints.is_reached(moment) or future.done(), moment)
            assert not future.done(), future.result()
            yield future
        finally:
            failpoints.release(moment)


def kill_at(failpoints, moment, *arguments):
    failpoints.arm(moment)
    with subprocess.Popen([*KIWI_STORE, *map(str, arguments)]) as process:
        try:
            assert failpoints.wait(moment)
        finally:
            process.kill()
    failpoints.release(moment)
