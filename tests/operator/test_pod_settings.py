"""Where the pod runs, what it requests, and what a user may add to it and to the kept objects."""

import json
import re

import pytest
from pydantic import ValidationError

from kiwi_model.launcher import launcher_script
from kiwi_model.protocol import STORE_DIRECTORY
from kiwi_operator.children.names import Names
from kiwi_operator.children.pod import PodDefaults, pod_template
from kiwi_operator.kube.quantity import amount
from kiwi_operator.reconcile.claim import backup_disk_warning
from kiwi_operator.resource.spec import Spec
from kiwi_sandbox.node.cluster import Sources
from tests.support.operator import CHECKOUT, claim, store

OS, ARCH = "kubernetes.io/os", "kubernetes.io/arch"
ROLE = "arn:aws:iam::123456789012:role/backups"


def spec_of(**fields):
    return Spec.model_validate(store(**fields)["spec"])


def pod_of(**fields):
    names, defaults = Names("shop", "orders"), PodDefaults("ours:1")
    return pod_template(names, "data", spec_of(**fields), defaults, with_router=True)["spec"]


def by_name(items):
    return {one["name"]: one for one in items}


def containers_of(pod):
    return by_name(pod["initContainers"] + pod["containers"])


def affinity(key, strength="required"):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": ["arm64"]}]}
    wish = {"required": {"nodeSelectorTerms": [term]}, "preferred": [{"preference": term}]}
    return {"nodeAffinity": {f"{strength}DuringSchedulingIgnoredDuringExecution": wish[strength]}}


@pytest.mark.parametrize(
    ("fields", "selector"),
    [
        ({}, {OS: "linux", ARCH: "amd64"}),
        ({"nodeSelector": {"disk": "ssd"}}, {OS: "linux", ARCH: "amd64", "disk": "ssd"}),
        ({"nodeSelector": {ARCH: "arm64"}}, {OS: "linux", ARCH: "arm64"}),
        ({"nodeSelector": {f"beta.{ARCH}": "arm64"}}, {OS: "linux", f"beta.{ARCH}": "arm64"}),
        ({"affinity": affinity(ARCH)}, {OS: "linux"}),
        ({"affinity": affinity("pool")}, {OS: "linux", ARCH: "amd64"}),
        ({"affinity": affinity(ARCH, "preferred")}, {OS: "linux", ARCH: "amd64"}),
        ({"affinity": {"nodeAffinity": "misspelt"}}, {OS: "linux", ARCH: "amd64"}),
    ],
)
def test_the_pod_stays_off_arm_nodes_unless_the_user_selects_by_architecture(fields, selector):
    assert pod_of(**fields)["nodeSelector"] == selector


@pytest.mark.parametrize("resources", [None, {"limits": {"memory": "1Gi"}}])
def test_what_serves_outweighs_bulk_work_for_the_cpu(resources):
    own = {"resources": resources}
    containers = containers_of(pod_of(**own, sidecar=own, router=own))
    cpu = {name: amount(one["resources"]["requests"]["cpu"]) for name, one in containers.items()}
    assert min(cpu["kiwi"], cpu["router"]) >= 4 * cpu["sidecar"] > 0


@pytest.mark.parametrize("resources", [{"limits": {"cpu": "100m"}}, {"requests": {"cpu": 0}}])
def test_a_users_own_cpu_figure_stays_alone(resources):
    assert containers_of(pod_of(resources=resources))["kiwi"]["resources"] == resources


def test_additions_reach_a_pod_that_the_api_server_takes_and_go_again(bench):
    bench.serve()
    plain = bench.template()
    mounts = [{"name": "zones", "mountPath": "/usr/share/zoneinfo"}]

    def additions(zone):
        return {"env": [{"name": "TZ", "value": zone}], "volumeMounts": mounts}

    exporter = {
        "name": "exporter",
        "image": "exporter:1",
        "ports": [{"containerPort": 9121}],
        "volumeMounts": [{"name": "connection", "mountPath": "/login"}],
    }
    bench.apply(
        **additions("kiwi"),
        sidecar=additions("sidecar"),
        router=additions("router"),
        extraContainers=[exporter],
        extraVolumes=[{"name": "zones", "emptyDir": {}}],
        logLevel="warning",
    )
    bench.until_condition("Reconciling", "UpdatingPod")
    pod = bench.template()
    assert [one["name"] for one in pod["containers"]] == ["router", "exporter"]
    for name, variable, level in (
        ("kiwi", "RUST_LOG", "warn"),
        ("sidecar", "KIWISTORE_LOG_LEVEL", "warning"),
        ("router", "KIWISTORE_LOG_LEVEL", "warning"),
    ):
        container = containers_of(pod)[name]
        variables = by_name(container["env"])
        assert (variables["TZ"]["value"], variables[variable]["value"]) == (name, level)
        assert container["volumeMounts"][-1] == mounts[0]
    trial = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": pod}
    bench.kubectl("create", "--dry-run=server", "--filename=-", stdin=json.dumps(trial))

    bench.apply()
    bench.until("the former pod", lambda: bench.template() == plain)


def named(name, **fields):
    return [{"name": name, **fields}]


CLASHES = [
    ("spec.extraContainers", {"extraContainers": named("router")}),
    ("spec.extraContainers", {"extraContainers": named("a", ports=[{"containerPort": 6379}])}),
    ("spec.extraVolumes", {"extraVolumes": named("a") + named("claim")}),
    ("spec.env", {"env": named("RUST_LOG")}),
    ("spec.sidecar.env", {"sidecar": {"env": named("KIWISTORE_METRICS_PORT")}}),
    ("spec.router.env", {"router": {"env": named("TMPDIR")}}),
    ("spec.volumeMounts", {"volumeMounts": named("a", mountPath="/kiwistore-claim/kiwistore")}),
    ("spec.sidecar.volumeMounts", {"sidecar": {"volumeMounts": named("a", mountPath="/backups")}}),
    ("spec.router.volumeMounts", {"router": {"volumeMounts": named("a", mountPath="/")}}),
    (
        "spec.storage.annotations",
        {"storage": {"size": "1Gi", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}},
    ),
    ("spec.connectionSecret.labels", {"connectionSecret": {"labels": {"kiwistore.io/a": "b"}}}),
]


@pytest.mark.parametrize(("field", "fields"), CLASHES, ids=[field for field, _ in CLASHES])
def test_a_name_of_ours_is_refused_with_or_without_the_policy(plane, field, fields):
    body = json.dumps(store(**fields))
    result = plane.kubectl.attempt("apply", "--dry-run=server", "--filename=-", stdin=body)
    assert re.search(rf"denied request: {field}: .*(store itself|operator)", result.stderr)
    with pytest.raises(ValidationError, match="is taken"):
        spec_of(**fields)


def test_labels_and_annotations_come_and_go_and_leave_all_others_alone(bench):
    def extras(**values):
        both = {"labels": values, "annotations": values}
        return {"storage": {"size": "1Gi"} | both, "connectionSecret": both}

    def metadata():
        children = bench.children()
        return [children[f"{kind}/{name}"]["metadata"] for kind, name in kept.items()]

    kept = {"PersistentVolumeClaim": "orders-data", "Secret": "orders-connection"}
    ours = {"app.kubernetes.io/managed-by": "kiwi-operator", "kiwistore.io/store": "orders"}
    bench.serve(**extras(first="1", second="2"))
    password = bench.secret("orders-connection")["password"]
    for one in metadata():
        assert one["labels"] == ours | {"first": "1", "second": "2"}
        assert one["annotations"].items() >= {"first": "1", "second": "2"}.items()
    theirs = {"theirs": "x"}
    for kind, name in kept.items():
        bench.patch(kind, name, {"metadata": {"labels": theirs, "annotations": theirs}})

    bench.apply(**extras(second="changed", third="3"))
    bench.until_condition("Reconciling", "Settled")
    for one in metadata():
        assert one["labels"] == ours | theirs | {"second": "changed", "third": "3"}

    bench.apply(connectionSecret={"labels": {"a": "no spaces"}})
    assert "no spaces" in bench.until_condition("Stalled", "ApiRejected")["Stalled"]["message"]

    bench.apply()
    bench.until_condition("Reconciling", "Settled")
    for one in metadata():
        assert (one["labels"], one["annotations"]) == (ours | theirs, theirs)
    assert bench.secret("orders-connection")["password"] == password
    assert bench.stateful_set()["metadata"]["generation"] == 1


def test_an_existing_claim_gets_the_users_labels_and_none_of_ours(bench):
    bench.kubectl.apply(claim("mine"))
    bench.serve(storage={"existingClaim": "mine", "labels": {"backup": "daily"}})
    assert bench.kubectl.get("pvc", "mine")["metadata"]["labels"] == {"backup": "daily"}


def test_only_the_spec_gives_the_pod_an_identity_and_only_the_sidecar_sees_it(bench):
    def copied():
        return json.loads(bench.secret("orders-token")["backup-credentials"])

    server = {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
    role = {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": "/kiwistore-web-identity/token"}
    bench.put_secret("s3", server | role | {"AWS_ROLE_ARN": f"{ROLE}-of-the-secret"})
    bare = {"url": "s3://bucket/orders"}
    backup = bare | {"credentialsSecretRef": {"name": "s3"}}
    bench.serve(backup=backup)
    assert (copied(), "serviceAccountToken" in json.dumps(bench.template())) == (server, False)

    sidecar = {"webIdentity": {"roleArn": ROLE}}
    bench.apply(backup=backup, sidecar=sidecar)
    bench.until_condition("Reconciling", "UpdatingPod")
    pod = bench.template()
    assert (copied(), pod["automountServiceAccountToken"]) == (server | role, False)
    (source,) = by_name(pod["volumes"])["web-identity"]["projected"]["sources"]
    token = source["serviceAccountToken"]
    mounts = {
        name: f"{mount['mountPath']}/{token['path']}"
        for name, one in containers_of(pod).items()
        if (mount := by_name(one["volumeMounts"]).get("web-identity"))
    }
    assert mounts == {"sidecar": role["AWS_WEB_IDENTITY_TOKEN_FILE"]}
    assert token["audience"] == "sts.amazonaws.com"

    bench.apply(backup=bare, sidecar=sidecar)
    bench.until("the role alone", lambda: copied() == role)
    keys = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key"}
    bench.put_secret("keys", server | keys)
    bench.apply(backup=bare | {"credentialsSecretRef": {"name": "keys"}}, sidecar=sidecar)
    bench.until("the keys alone", lambda: copied() == server | keys)


@pytest.mark.parametrize(("source", "is_lost"), [("nfs", False), ("emptyDir", True)])
def test_an_extra_volume_is_a_place_for_backups_if_it_outlives_the_pod(source, is_lost):
    spec = spec_of(
        backup={"url": "local:///mnt/far/orders"},
        extraVolumes=named("far", **{source: {}}),
        sidecar={"volumeMounts": named("far", mountPath="/mnt/far")},
    )
    assert bool(backup_disk_warning(spec)) == is_lost


def test_the_sidecar_is_told_kiwis_memory_limit_in_bytes():
    variable = by_name(containers_of(pod_of())["sidecar"]["env"])["KIWISTORE_ENGINE_MEMORY_LIMIT"]
    reference = variable["valueFrom"]["resourceFieldRef"]
    for resources, told in (({"limits": {"memory": "256Mi"}}, "268435456"), (None, "0")):
        assert Sources(None, {"spec": pod_of(resources=resources)}).resource(reference) == told


def test_the_manual_has_the_pods_own_figures():
    page = (CHECKOUT / "docs/objects.md").read_text()
    pod = pod_of()
    words = containers_of(pod)["sidecar"]["command"]
    assert f"`{words[words.index('--claim') + 1]}/{STORE_DIRECTORY}`" in page
    assert f"grace period of {pod['terminationGracePeriodSeconds']} s" in page
    signals = re.search(r"for next in (.*); do sleep 1 ", launcher_script())[1].split()
    assert f"Kiwi gets {len(signals)} s to exit" in page
