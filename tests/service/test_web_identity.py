"""S3 by the pod's own identity. The test's STS server hands out the keys of a real S3 server."""

import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest

from kiwi_model.backup.credentials import BACKUP_KEY, RESTORE_KEY
from kiwi_model.refusal import Refusal
from kiwi_sidecar.backup.storage.connecting import connect
from tests.service.pod import declaration
from tests.service.test_backing_up import await_backup, await_success, encoded
from tests.support.volumes import kiwi_store

ROLE = "arn:aws:iam::123456789012:role/backups"
# The S3 server knows only keys that need no session token.
GRANT = """<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>{0.access_key}</AccessKeyId><SecretAccessKey>{0.secret_key}</SecretAccessKey>
<SessionToken></SessionToken><Expiration>{1:%FT%TZ}</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""
ERROR = "<ErrorResponse><Error><Code>{}</Code><Message>No.</Message></Error></ErrorResponse>"


class Sts(ThreadingHTTPServer):
    def __init__(self, s3):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.s3, self.trusted, self.lifetime = s3, "first.web.token", timedelta(hours=1)
        self.tokens, self.outages = [], 0
        self.url = f"http://127.0.0.1:{self.server_port}"

    def secret(self, token_file):
        return {
            "AWS_ENDPOINT_URL": self.s3.endpoint,
            "AWS_ENDPOINT_URL_STS": self.url,
            "AWS_REGION": "us-east-1",
            "AWS_ROLE_ARN": ROLE,
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(token_file),
        }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sts = self.server
        asked = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        sts.tokens.append(asked["WebIdentityToken"])
        request = asked["Action"], asked["RoleArn"], asked["WebIdentityToken"]
        if sts.outages:
            sts.outages -= 1
            status, body = 503, ERROR.format("ServiceUnavailable")
        elif request == ("AssumeRoleWithWebIdentity", ROLE, sts.trusted):
            status, body = 200, GRANT.format(sts.s3, datetime.now(UTC) + sts.lifetime)
        else:
            status, body = 400, ERROR.format("InvalidIdentityToken")
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def sts(s3):
    with Sts(s3) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def token(tmp_path, sts):
    (tmp_path / "web-token").write_text(sts.trusted)
    return tmp_path / "web-token"


@pytest.fixture
def open_bucket(s3, tmp_path, monkeypatch):
    s3.use(monkeypatch)  # these keys would work

    def open_with(secret):
        (tmp_path / "credentials").write_text(encoded(secret)[0])
        return connect(f"s3://{s3.bucket}/{tmp_path.name}", tmp_path / "credentials", timeout=2)

    return open_with


def test_keys_are_fetched_once_and_through_an_outage(sts, token, open_bucket):
    sts.outages = 1
    objects = open_bucket(sts.secret(token))
    objects.put("key", b"value")
    assert (objects.read("key", b"".join), sts.tokens) == (b"value", [sts.trusted] * 2)


def test_keys_that_expire_are_renewed_with_the_kubelets_newest_token(sts, token, open_bucket):
    sts.lifetime = timedelta(minutes=1)
    objects = open_bucket(sts.secret(token))
    objects.put("key", b"value")
    sts.trusted = "second.web.token"
    token.write_text(sts.trusted)
    assert (objects.read("key", b"".join), sts.tokens[-1]) == (b"value", sts.trusted)


def test_a_refused_token_is_not_shown_and_no_other_identity_is_tried(sts, token, open_bucket):
    token.write_text("untrusted.web.token")
    with pytest.raises(Refusal, match=r"(?s)BackupAccessDenied.*InvalidIdentityToken") as refusal:
        open_bucket(sts.secret(token)).put("key", b"value")
    assert "untrusted" not in str(refusal.value)


def test_the_token_goes_to_the_named_s3_server_if_no_sts_is_named(sts, token, open_bucket):
    secret = sts.secret(token) | {"AWS_ENDPOINT_URL": sts.url, "AWS_ENDPOINT_URL_STS": ""}
    token.write_text("untrusted.web.token")
    with pytest.raises(Refusal, match="BackupAccessDenied"):
        open_bucket(secret).folders()
    assert sts.tokens == ["untrusted.web.token"]


@pytest.mark.slow
def test_a_pod_backs_up_by_its_identity_only_once_that_is_declared(pod, kiwi_3, s3, sts, token):
    pod.env |= s3.environment | sts.secret(token)  # as a cloud's webhook would add them
    url = f"s3://{s3.bucket}/{pod.folder.name}"
    unasked, revision = encoded({"AWS_ENDPOINT_URL": s3.endpoint, "AWS_ENDPOINT_URL_STS": sts.url})
    pod.mount(BACKUP_KEY, unasked)
    pod.start_with_store(kiwi_3.volume, backup={"url": url, "credentials_revision": revision})
    failure = await_backup(pod, lambda backup: backup.last_failure).last_failure
    assert (failure.cause.reason, sts.tokens) == ("CredentialsMissing", [])

    asked, revision = encoded(sts.secret(pod.folder / "projected"))
    pod.mount(BACKUP_KEY, asked)
    pod.declare(backup={"url": url, "credentials_revision": revision})
    backup = await_backup(pod, lambda backup: backup.running and backup.running.waiting_for)
    assert backup.running.waiting_for.reason == "CredentialsPending"
    pod.mount("projected", sts.trusted)
    assert await_success(pod).sent_bytes > 0
    assert sts.tokens == [sts.trusted]
    assert sts.trusted not in pod.output + pod.report().model_dump_json()


@pytest.mark.slow
def test_a_pod_restores_by_its_identity(pod, kiwi_3, s3, sts, token):
    url = f"s3://{s3.bucket}/{pod.folder.name}"
    pod.env |= s3.environment
    kiwi_store("backup", kiwi_3.volume, "--to", url, env=pod.env)
    content, revision = encoded(sts.secret(token))
    pod.mount(RESTORE_KEY, content)
    wanted = declaration(3, restore={"url": url, "credentials_revision": revision})
    pod.start(wanted)
    pod.put("declaration", wanted)
    assert pod.await_report(lambda report: report.phase).phase == "Stable"
    assert sts.tokens == [sts.trusted]
