"""URLs and credentials, as people write them."""

import datetime
import ipaddress
import json
import re
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kiwi_model.backup.credentials import Credentials
from kiwi_model.backup.location import URL_PATTERN, Location
from kiwi_sidecar.backup.storage.connecting import connect
from tests.backup.places import refused
from tests.backup.proxy import Proxy

PAIR = {"AWS_ACCESS_KEY_ID": b"AKID", "AWS_SECRET_ACCESS_KEY": b"hunter2/+=#"}


@pytest.mark.parametrize(
    ("url", "plain"),
    [
        ("s3://bucket", "s3://bucket"),
        (" S3://bucket//a b/c/\n", "s3://bucket/a b/c"),
        ("local:///mnt/backups/", "local:///mnt/backups"),
    ],
)
def test_a_url_has_one_plain_form(url, plain):
    assert str(Location.parse(url)) == plain
    assert re.match(URL_PATTERN, plain)


def test_a_wrong_url_is_refused_unquoted():
    urls = "/hunter2 s3:// s3://me:hunter2@b/x s3://b:9000/x s3://b/x?key=hunter2 https://b/x"
    urls += f" local://hunter2 local:/// local:///a/../b s3://b/a\0b s3://b/{'x' * 600}"
    for url in urls.split():
        with refused("BackupUrlInvalid") as caught:
            Location.parse(url)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "data",
    [
        {key: value + b"\n" for key, value in PAIR.items()},
        {key: b'\xef\xbb\xbf"' + value + b'"\r\n' for key, value in PAIR.items()},
        {key.lower().replace("_", "-"): value for key, value in PAIR.items()},
        {"accessKeyId": b"AKID", "ACCESS_SECRET_KEY": b"hunter2/+=#", "other": b"\xff"},
        PAIR | {"AWS_SESSION_TOKEN": b"", "access_key_id": b"AKID"},
    ],
)
def test_a_secret_gives_the_clean_keys(data, tmp_path):
    expected = Credentials("AKID", "hunter2/+=#")
    assert Credentials.from_secret(data) == expected
    for key, value in data.items():
        (tmp_path / key).write_bytes(value)
    assert Credentials.read(tmp_path) == expected
    (tmp_path / "encoded").write_bytes(expected.encode())
    assert Credentials.read(tmp_path / "encoded") == expected
    assert "hunter2" not in repr(expected)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffexport AWS_ACCESS_KEY_ID=AKID # ours\r\nAWS_SECRET_ACCESS_KEY='hunter2/+=#'\r\n",
        "[default]\n#aws_access_key_id = OLD\naws_access_key_id = AKID\n"
        "aws_secret_access_key = hunter2/+=#",
    ],
)
def test_a_file_gives_the_clean_keys(text, tmp_path):
    (tmp_path / "file").write_bytes(text.encode())
    assert Credentials.read(tmp_path / "file") == Credentials("AKID", "hunter2/+=#")


@pytest.mark.parametrize(
    "data",
    [
        {},
        {"password": b"hunter2"},
        {"AWS_SECRET_ACCESS_KEY": b"hunter2"},
        {"AWS_ACCESS_KEY_ID": b"", "AWS_SECRET_ACCESS_KEY": b"\n", "AWS_REGION": b"eu-west-1"},
        PAIR | {"secret_key": b"another hunter2"},
        PAIR | {"AWS_SESSION_TOKEN": b"hunter2\r\nHost: x"},
        PAIR | {"AWS_ENDPOINT_URL": b"minio:9000"},
        PAIR | {"AWS_ENDPOINT_URL": b"https://me:hunter2@minio"},
        PAIR | {"AWS_REGION": b"eu west"},
        PAIR | {"ca.crt": b"/etc/ssl/ca.pem"},
        PAIR | {"AWS_REGION": "eu-west-1".encode("utf-16")},
    ],
)
def test_a_doubtful_secret_is_refused_unquoted(data):
    with refused("BackupCredentialsInvalid") as caught:
        Credentials.from_secret(data)
    assert "hunter2" not in str(caught.value)


def test_a_missing_file_does_not_fall_back_to_the_environment(bucket, tmp_path):
    with refused("BackupCredentialsInvalid"):
        connect(bucket.url, tmp_path / "missing")


def test_a_variable_may_end_in_a_newline(bucket, s3, monkeypatch):
    for name in PAIR:
        monkeypatch.setenv(name, f"{s3.secret[name]}\n")
    assert bucket.listed() == []


def self_signed():
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=tests"), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    certificate = builder.add_extension(address, False).sign(key, hashes.SHA256())
    return certificate.public_bytes(pem), key.private_bytes(pem, form, serialization.NoEncryption())


def test_a_server_is_trusted_only_with_its_authority(bucket, s3, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.delattr("os.memfd_create", raising=False)  # as in conda-forge's Python
    certificate, key = self_signed()
    (tmp_path / "server.pem").write_bytes(certificate + key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    with Proxy(s3.endpoint, tls) as proxy:
        for name, value in (s3.secret | {"AWS_ENDPOINT_URL": proxy.endpoint}).items():
            (tmp_path / name).write_text(f"{value}\n")
        with refused("BackupLocationFailed") as caught:
            connect(bucket.url, tmp_path).folders()
        assert "CERTIFICATE_VERIFY_FAILED" in str(caught.value)
        (tmp_path / "ca.crt").write_bytes("# Käse\n".encode() + certificate.replace(b"\n", b"\r\n"))
        assert connect(bucket.url, tmp_path).folders() == []
        assert proxy.requests


@pytest.mark.parametrize(
    "text",
    [
        "export  AWS_ENDPOINT_URL=http://minio:9000\nACCESS_KEY=AKID\nSECRET_KEY=hunter2",
        "ACCESS_KEY=AKID\rSECRET_KEY=hunter2\rendpoint: http://minio:9000\r",
        "S3_ENDPOINT=http://minio:9000\nACCESS_KEY=AKID\nSECRET_KEY=hunter2\nDATABASE_URL=x",
        "AWS_ENDPOINTS=http://minio:9000\nACCESS_KEY=AKID\nSECRET_KEY=hunter2\nurl=other",
    ],
)
def test_an_endpoint_is_found_however_it_is_written(text, tmp_path):
    (tmp_path / "file").write_bytes(text.encode())
    expected = Credentials("AKID", "hunter2", endpoint_url="http://minio:9000")
    assert Credentials.read(tmp_path / "file") == expected


@pytest.mark.parametrize("name", ["url", "host_base", "BUCKET_HOST", "MINIO_ENDPOINT", "S3_URL"])
def test_keys_for_another_server_do_not_go_to_aws(name, tmp_path):
    data = PAIR | {name: b"https://me:hunter2@minio"}
    (tmp_path / "file").write_text(json.dumps({key: one.decode() for key, one in data.items()}))
    for key, value in data.items():
        (tmp_path / key).write_bytes(value)
    for source in (data, tmp_path / "file", tmp_path):
        with refused("BackupCredentialsInvalid") as caught:
            (Credentials.from_secret if source is data else Credentials.read)(source)
        assert name in caught.value.finding.found and "hunter2" not in str(caught.value)
    assert Credentials.from_secret(PAIR | {"DATABASE_URL": b"x", name: b"\n"}).endpoint_url is None
