"""`spec.backup` and `bootstrap.restore`, with a real S3 server."""

import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psutil
import pytest
import redis

from kiwi_operator.resource.status import ConditionType
from kiwi_sandbox.processes import wait_for
from kiwi_sandbox.sandbox import is_ready
from tests.support.anchors import FollowingClient
from tests.support.s3 import s3_server

pytestmark = pytest.mark.timeout(600)

WRONG_KEY = "a-wrong-but-secret-key"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def remote(s3, unapplied, elsewhere):
    for store in (unapplied, elsewhere):
        store.put_secret("s3", s3.secret)
    url = f"s3://{s3.bucket}/{secrets.token_hex(4)}"
    return {"url": url, "credentialsSecretRef": {"name": "s3"}}


@contextmanager
def repeating(action, seconds):
    done = threading.Event()

    def repeat():
        while not done.wait(seconds):
            action()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        future.result()


@contextmanager
def timed_writes(store):
    """Yields the time at which each key was acknowledged. A key's value is its name."""
    acknowledged = {}

    def write():
        key = f"write:{len(acknowledged)}"
        try:
            client.connect()
            client.ask("SET", key, key)
            acknowledged[key] = time.time()
        except redis.RedisError:
            client.close()

    with closing(FollowingClient(store)) as client, repeating(write, 0.05):
        wait_for("some writes", lambda: len(acknowledged) > 10)
        yield acknowledged


@contextmanager
def command_lines():
    """Of all that this test run has started, pods included."""
    seen = set()

    def look():
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                seen.add(" ".join(process.cmdline()))

    with repeating(look, 0.2):
        yield seen


def published(store):
    """What can be read without the right to read Secrets."""
    kinds = "kiwistores,events,configmaps,pods,statefulsets"
    logs = list((store.running.plane.logs / "pods" / store.kubectl.namespace).glob("*/*.log"))
    assert logs
    texts = (log.read_text() for log in (*logs, store.running.operator.log))
    return store.kubectl("get", kinds, "--output=yaml") + "".join(texts)


def await_backup(store, *, since=0.0):
    def has_one(status):
        success = status.backup and status.backup.last_success
        return success and success.started_at.timestamp() > since

    return store.wait_until("to have a backup", has_one).backup.last_success


def assert_has_the_writes_before(backup, acknowledged, store):
    found = {key: entry["value"] for key, entry in store.read().items()}
    owed = {key: key for key, at in acknowledged.items() if at < backup.started_at.timestamp()}
    assert owed
    assert owed.items() <= found.items() <= {key: key for key in acknowledged}.items()


@pytest.mark.slow
def test_a_reshard_waits_for_its_backup_which_restores_elsewhere_and_no_secret_shows(
    s3, remote, unapplied, elsewhere
):
    source, copy = unapplied, elsewhere
    with command_lines() as commands:
        source.apply(dbInstanceNum=2, backup=remote)
        source.wait_until_ready()
        first = await_backup(source)
        with timed_writes(source) as acknowledged:
            source.put_secret("s3", s3.secret | {"AWS_SECRET_ACCESS_KEY": WRONG_KEY})
            source.edit(reshard={"dbInstanceNum": 3})
            status = source.await_stalled("BackupFailed")
            assert (is_ready(status), status.manifest.db_instance_num) == (True, 2)
            cause = status.backup.last_failure.cause
            assert cause.reason in status.condition(ConditionType.STALLED).message
            assert status.backup.last_success == first
            count = len(acknowledged)
            wait_for("writes to go on", lambda: len(acknowledged) > count + 20)
            assert source.on_disk().topology.db_instance_num == 2
            texts = [published(source)]

            mended_at = time.time()
            source.put_secret("s3", s3.secret)
            status = source.await_settled(3)
        backup = status.backup.last_success
        assert mended_at < backup.ended_at.timestamp() <= status.last_reshard.ended_at.timestamp()
        assert status.backup.last_failure.cause == cause
        assert acknowledged.keys() <= source.read().keys()
        texts.append(published(source))
        hidden = [s3.secret_key, WRONG_KEY, source.password()]

        source.close()
        wait_for("the source to go", lambda: not source.look("persistentvolumeclaims").get("items"))
        copy.apply(dbInstanceNum=4, bootstrap={"restore": remote})
        assert copy.await_settled(4).store_id != status.store_id
        assert_has_the_writes_before(backup, acknowledged, copy)

    assert any("kiwi_sidecar.jobs backup " in one for one in commands)
    assert any("kiwi_sidecar.jobs restore " in one for one in commands)
    for text in (*texts, published(copy), *commands):
        assert [secret for secret in hidden if secret in text] == []


@pytest.mark.slow
def test_a_scheduled_backup_restores_once_and_never_over_data(remote, unapplied, elsewhere):
    source, copy = unapplied, elsewhere
    source.apply(dbInstanceNum=2, routing="Redis", backup=remote | {"schedule": "* * * * *"})
    source.wait_until_ready()
    await_backup(source)
    with timed_writes(source) as acknowledged:
        backup = await_backup(source, since=time.time() + 1)
    restore = {"restore": remote | {"backup": backup.backup_id}}
    copy.apply(dbInstanceNum=3, routing="Redis", bootstrap=restore)
    store_id = copy.await_settled(3).store_id
    assert_has_the_writes_before(backup, acknowledged, copy)

    with copy.client() as client:
        client.ask("FLUSHALL")
    copy.write_keys()
    # Nothing but the volume now says that this store has had data.
    copy.edit(deletionProtection=False)
    copy.kubectl("delete", "kiwistore/orders", "configmap/orders-identity", "--cascade=foreground")
    copy.apply(dbInstanceNum=3, routing="Redis", bootstrap=restore)
    assert copy.await_settled(3).store_id == store_id
    assert copy.has_its_keys()
