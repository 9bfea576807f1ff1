"""Backups to an S3 server in a pod, and a restore into another namespace."""

import json
import secrets

import pytest

from kiwi_operator.children.names import MOUNTS
from tests.kubelet import images
from tests.kubelet.cluster import eventually
from tests.kubelet.marks import E2E
from tests.kubelet.store import APPLICATION, assert_no_errors

pytestmark = E2E

PORT = 8333
DESTINATION = {"url": "s3://backups/orders", "credentialsSecretRef": {"name": "s3"}}
SERVER = (
    "weed -logtostderr server -dir=/tmp -ip=127.0.0.1 -ip.bind=0.0.0.0 -master.telemetry=false"
    " -master.peers=none -master.volumeSizeLimitMB=1024 -volume.max=32 -volume.minFreeSpace=0"
    f" -s3 -s3.port={PORT} -s3.config=/files/s3.json -s3.iam=false -s3.port.iceberg=0"
)
CREATE_BUCKET = """
import boto3
s3 = boto3.client("s3")
if not s3.list_buckets()["Buckets"]:
    s3.create_bucket(Bucket="backups")
s3.put_object(Bucket="backups", Key="ready", Body=b"ready")
"""


@pytest.fixture(scope="module")
def credentials(cluster):
    keys = {"accessKey": "tests", "secretKey": secrets.token_hex(16)}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
    with cluster.temporary_namespace("s3") as namespace:
        files = {"s3.json": json.dumps({"identities": [identity]})}
        namespace.start_pod("s3", images.S3, SERVER.split(), files=files)
        namespace.apply(
            "Service", "s3", spec={"selector": {"app": "s3"}, "ports": [{"port": PORT}]}
        )
        yield {
            "AWS_ENDPOINT_URL": f"http://s3.{namespace.namespace}.svc:{PORT}",
            "AWS_ACCESS_KEY_ID": keys["accessKey"],
            "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
            "AWS_DEFAULT_REGION": "us-east-1",
        }


@pytest.fixture(scope="module")
def store(operator, new_store, credentials):
    store = new_store("backup")
    store.create()
    store.fill()
    settings = credentials | {"AWS_EC2_METADATA_DISABLED": "true"}
    assignments = [f"{name}={value}" for name, value in settings.items()]
    command = "exec", APPLICATION, "--", "env", *assignments, "python", "-c", CREATE_BUCKET
    eventually(lambda: store.cluster.kubectl(*command))
    store.cluster.apply("Secret", "s3", stringData=credentials)
    return store


def test_a_scheduled_backup_is_restored_in_another_namespace(store, new_store, credentials):
    def next_backup(*earlier):
        status = store.wait_until(
            lambda status: status["backup"]["lastSuccess"]["backupId"] not in earlier
        )
        return status["backup"]["lastSuccess"]["backupId"]

    before = store.incarnation()
    with store.under_load() as seen:
        store.edit(backup=DESTINATION | {"schedule": "* * * * *"})
        next_backup()
    assert_no_errors(seen)
    assert store.incarnation() == before

    requested = store.plugin("backup")["backup_id"]
    listed = [backup["id"] for backup in store.plugin("backup", "--list")["backups"]]
    assert requested in listed
    scheduled = next_backup(*listed)  # begun after the last write, and by nobody
    store.edit(backup={"schedule": None})
    assert store.run("find", MOUNTS["scratch"], "-name", "*.nb[ic]") == ""

    copy = new_store("restore")
    copy.cluster.apply("Secret", "s3", stringData=credentials)
    copy.create(bootstrap={"restore": DESTINATION | {"backup": scheduled}})
    copy.contents = store.contents
    copy.assert_intact()
    with copy.under_load():
        copy.edit(reshard={"dbInstanceNum": 4})
        copy.wait_until_settled(4)
    store.assert_intact()
