"""A real S3 server, seaweedfs, on loopback."""

import json
import os
import random
import secrets
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from kiwi_sandbox import tools
from kiwi_sandbox.network import usable_port
from kiwi_sandbox.processes import Daemon, wait_for

SEAWEEDFS = "seaweedfs 4.09.*"  # 4.18 refuses writes for 15 s after its first.
ADDRESS = "127.0.0.1"
BUCKET = "tests"


@dataclass(frozen=True)
class S3Server:
    endpoint: str
    access_key: str
    secret_key: str
    bucket: str = BUCKET

    @property
    def secret(self):
        """The keys of a user's Secret."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    @property
    def environment(self):
        """Points boto3 at this server, and at no file or metadata service."""
        return self.secret | {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "*",
        }

    def use(self, monkeypatch):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)

    def client(self):
        return boto3.Session(self.access_key, self.secret_key, region_name="us-east-1").client(
            "s3",
            endpoint_url=self.endpoint,
            config=Config(defaults_mode="legacy", proxies={}, retries={"total_max_attempts": 1}),
        )


@contextmanager
def s3_server(directory):
    """Yields once the bucket takes writes."""
    with ExitStack() as stack:
        ports = _distinct_ports(8)
        server = S3Server(f"http://{ADDRESS}:{ports[0]}", "tests", secrets.token_hex(16))
        keys = [{"accessKey": server.access_key, "secretKey": server.secret_key}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            tools.install(SEAWEEDFS) / "weed",
            "-logtostderr",
            "server",
            "-dir=.",
            f"-ip={ADDRESS}",
            f"-ip.bind={ADDRESS}",
            "-master.telemetry=false",
            "-master.peers=none",
            "-master.volumeSizeLimitMB=1024",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
            "-filer",
            "-filer.localSocket=filer.sock",
            "-s3",
            "-s3.config=s3.json",
            "-s3.iam=false",
            "-s3.localSocket=s3.sock",
            "-s3.port.iceberg=0",
        ]
        for service in ("s3", "master", "volume", "filer"):
            http, grpc = ports.pop(0), ports.pop(0)
            command += [f"-{service}.port={http}", f"-{service}.port.grpc={grpc}"]
            # No option moves these sockets.
            socket = Path(f"/tmp/seaweedfs-{service}-grpc-{grpc}.sock")
            stack.callback(socket.unlink, missing_ok=True)
        environment = {"HOME": str(directory), "TMPDIR": str(directory)}
        with Daemon(command, log=directory / "weed.log", cwd=directory, env=environment) as daemon:
            client = server.client()
            wait_for("the S3 server", lambda: daemon.check_running() or _takes_writes(client))
            yield server


def _distinct_ports(count):
    ports = set()
    while len(ports) < count:
        # Below the ephemeral range, where the server's own connections could take one first.
        ports.add(usable_port(ADDRESS, random.SystemRandom().randrange(20000, 32000)))
    return list(ports)


def _takes_writes(client):
    try:
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=BUCKET)
        client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
    except (BotoCoreError, ClientError):
        return False
    return True
