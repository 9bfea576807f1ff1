"""The pod template. It is built from `PodSettings` alone, so no other edit can restart a store."""

from contextlib import suppress
from dataclasses import dataclass

from kiwi_model import environment
from kiwi_model.launcher import launcher_script
from kiwi_model.protocol import API_PORT, ENGINE_PORT, METRICS_PORT
from kiwi_operator.children import names as keys
from kiwi_operator.children.names import MOUNTS, VOLUME_PATHS, Names
from kiwi_operator.kube.quantity import amount
from kiwi_operator.resource.base import Json
from kiwi_operator.resource.spec import PodSettings, Resources, Router, Sidecar

USER_ID = 10001
# For the whole pod. The launcher kills Kiwi 5 s after it is told to stop.
GRACE_SECONDS = 60

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"  # for logs and exec
_PLATFORM = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}  # of the sidecar's image
_WEB_IDENTITY_SECONDS = 3600  # the kubelet renews the token before it expires
# A busy node shares its CPU by these requests: `nice` counts only inside a container. So the two
# that serve outweigh the sidecar's bulk work.
SIDECAR_RESOURCES = Resources(requests={"cpu": "50m", "memory": "128Mi"})
KIWI_CPU_REQUEST = "200m"
ROUTER_REQUESTS = {"cpu": "200m", "memory": "128Mi"}
# One thread, and its clients' buffers with their copies.
ROUTER_LIMITS = {"cpu": "1", "memory": "1Gi"}
ROUTER_LEAST_MEMORY = "768Mi"  # with less, clients within its own limits could get it killed


@dataclass(frozen=True)
class PodDefaults:
    """The operator's own choices."""

    sidecar_image: str
    platform_assigns_user: bool = False

    def sidecar_image_for(self, settings: PodSettings) -> str:
        return settings.sidecar.image or self.sidecar_image


def without_empty(fields: Json) -> Json:
    """The API server drops empty values, so we would never read them back."""
    return {name: value for name, value in fields.items() if value not in (None, {}, [])}


def pod_template(
    names: Names, claim: str, settings: PodSettings, defaults: PodDefaults, *, with_router: bool
) -> Json:
    # Native sidecars are stopped after the main container, one by one from the last. So the router
    # finishes its requests while Kiwi runs, and the sidecar outlives both.
    containers = [_sidecar(settings, defaults), _kiwi(settings)]
    if with_router:
        containers.append(_router(settings, defaults))
    serving = {
        "ports": [_port("redis", ENGINE_PORT)],
        # Slow enough to fail that a short restart changes no endpoint.
        "readinessProbe": {
            "tcpSocket": {"port": ENGINE_PORT},
            "periodSeconds": 2,
            "failureThreshold": 3,
        },
    }
    default_container = {_DEFAULT_CONTAINER: keys.KIWI_CONTAINER} if with_router else {}
    spec = {
        "initContainers": [
            container | {"restartPolicy": "Always"} for container in containers[:-1]
        ],
        "containers": [containers[-1] | serving, *settings.extra_containers],
        "volumes": [*_volumes(names, claim, settings.sidecar), *settings.extra_volumes],
        "securityContext": _security_context(defaults) | settings.pod_security_context,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "serviceAccountName": settings.service_account_name,
        "imagePullSecrets": [secret.to_json() for secret in settings.image_pull_secrets],
        "priorityClassName": settings.priority_class_name,
        "nodeSelector": _node_selector(settings),
        "affinity": settings.affinity,
        "tolerations": settings.tolerations,
        "topologySpreadConstraints": settings.topology_spread_constraints,
    }
    metadata = {
        "labels": {"app.kubernetes.io/name": "kiwi"} | settings.pod_labels | names.labels,
        "annotations": default_container | settings.pod_annotations,
    }
    return {"metadata": without_empty(metadata), "spec": without_empty(spec)}


def _node_selector(settings: PodSettings) -> dict[str, str]:
    """A label that the user selects by is left to them, since both demands would have to hold."""
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    chosen = set(settings.node_selector)
    with suppress(AttributeError, KeyError, TypeError):  # the API server names what is malformed
        for term in settings.affinity["nodeAffinity"][required]["nodeSelectorTerms"]:
            chosen.update(one["key"] for one in term.get("matchExpressions", ()))
    ours = {key: value for key, value in _PLATFORM.items() if not chosen & {key, f"beta.{key}"}}
    return ours | settings.node_selector


def _security_context(defaults: PodDefaults) -> Json:
    context = {
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
        # Otherwise the kubelet walks the whole volume at every start.
        "fsGroupChangePolicy": "OnRootMismatch",
    }
    if defaults.platform_assigns_user:
        return context
    return context | dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), USER_ID)


def _volumes(names: Names, claim: str, sidecar: Sidecar) -> list[Json]:
    return [
        {"name": "claim", "persistentVolumeClaim": {"claimName": claim}},
        {"name": "run", "emptyDir": {"medium": "Memory"}},
        {"name": "scratch", "emptyDir": {}},
        {"name": "declaration", "configMap": {"name": names.declaration}},
        {"name": "token", "secret": {"secretName": names.token}},
        {"name": "connection", "secret": {"secretName": names.connection}},
        *_optional_volumes(sidecar),
    ]


def _optional_volumes(sidecar: Sidecar) -> list[Json]:
    """Only the sidecar mounts these."""
    volumes: list[Json] = []
    if claim := sidecar.backup_claim:
        volumes.append({"name": "backups", "persistentVolumeClaim": {"claimName": claim}})
    if identity := sidecar.web_identity:
        token = {
            "audience": identity.audience,
            "expirationSeconds": _WEB_IDENTITY_SECONDS,
            "path": keys.WEB_IDENTITY_TOKEN,
        }
        sources = [{"serviceAccountToken": token}]
        volumes.append({"name": "web-identity", "projected": {"sources": sources}})
    return volumes


def _container(
    fields: Json,
    *,
    command: list[str],
    volumes: list[str],
    resources: Resources,
    added: PodSettings | Sidecar | Router,
) -> Json:
    shared = {
        # Kubernetes expands $(NAME) in a command, and turns $$ into $.
        "command": [word.replace("$", "$$") for word in command],
        "env": [
            *({"name": name, "value": MOUNTS["scratch"]} for name in ("HOME", "TMPDIR")),
            *fields.get("env", ()),
            *added.env,
        ],
        "volumeMounts": [
            *({"name": name, "mountPath": VOLUME_PATHS[name]} for name in volumes),
            *added.volume_mounts,
        ],
        "resources": without_empty(resources.to_json()),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    return without_empty(fields | shared)


def _requesting_cpu(resources: Resources | None, usual: int | str) -> Resources:
    """With no request a container gets next to nothing on a busy node. A limit stands for one."""
    given = resources or Resources()
    if "cpu" in given.limits:
        return given
    return Resources(requests={"cpu": usual} | given.requests, limits=given.limits)


def _log_level(settings: PodSettings, variable: str) -> list[Json]:
    if settings.log_level is None:
        return []
    return [{"name": variable, "value": environment.for_log_level(settings.log_level)[variable]}]


def _port(name: str, number: int) -> Json:
    return {"name": name, "containerPort": number, "protocol": "TCP"}


def _sidecar(settings: PodSettings, defaults: PodDefaults) -> Json:
    options = {
        "--claim": MOUNTS["claim"],
        "--run-dir": MOUNTS["run"],
        "--declaration": f"{MOUNTS['declaration']}/{keys.DECLARATION_KEY}",
        "--token-file": f"{MOUNTS['token']}/{keys.TOKEN_KEY}",
        "--password-file": f"{MOUNTS['connection']}/{keys.PASSWORD_KEY}",
        "--bind": "0.0.0.0",
        "--port": str(ENGINE_PORT),
        "--api-port": str(API_PORT),
    }
    # From the kubelet, so that it includes a LimitRange's default, and changes with the pod.
    kiwis_limit = {
        "containerName": keys.KIWI_CONTAINER,
        "resource": "limits.memory",
        "divisor": "1",
    }
    # No probe: a sidecar that is down must not take a serving engine out of its Service.
    fields = {
        "name": keys.SIDECAR_CONTAINER,
        "image": defaults.sidecar_image_for(settings),
        "imagePullPolicy": settings.sidecar.image_pull_policy,
        "ports": [_port(keys.CONTROL_PORT_NAME, API_PORT), _port("metrics", METRICS_PORT)],
        "env": [
            {"name": "KIWISTORE_METRICS_PORT", "value": str(METRICS_PORT)},
            {
                "name": environment.ENGINE_MEMORY_LIMIT,
                "valueFrom": {"resourceFieldRef": kiwis_limit},
            },
            *_log_level(settings, environment.LOG_LEVEL),
        ],
    }
    return _container(
        fields,
        command=["kiwi-store", "sidecar", *(word for pair in options.items() for word in pair)],
        volumes=[*MOUNTS, *(one["name"] for one in _optional_volumes(settings.sidecar))],
        resources=_requesting_cpu(
            settings.sidecar.resources or SIDECAR_RESOURCES, SIDECAR_RESOURCES.requests["cpu"]
        ),
        added=settings.sidecar,
    )


def _kiwi(settings: PodSettings) -> Json:
    fields = {
        "name": keys.KIWI_CONTAINER,
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "env": _log_level(settings, environment.ENGINE_LOG_LEVEL),
    }
    return _container(
        fields,
        command=["sh", "-c", launcher_script(), "launcher", MOUNTS["run"]],
        volumes=["claim", "run", "scratch"],
        resources=_requesting_cpu(settings.resources, KIWI_CPU_REQUEST),
        added=settings,
    )


def _router(settings: PodSettings, defaults: PodDefaults) -> Json:
    options = "--run-dir", MOUNTS["run"], "--bind", "0.0.0.0", "--port", str(ENGINE_PORT)
    fields = {
        "name": keys.ROUTER_CONTAINER,
        "image": defaults.sidecar_image_for(settings),
        "imagePullPolicy": settings.sidecar.image_pull_policy,
        "env": _log_level(settings, environment.LOG_LEVEL),
    }
    return _container(
        fields,
        command=["kiwi-store", "router", *options],
        volumes=["run", "scratch"],
        resources=_requesting_cpu(
            settings.router.resources or _router_resources(settings), ROUTER_REQUESTS["cpu"]
        ),
        added=settings.router,
    )


def cpu_limits(settings: PodSettings, pod: Json | None) -> list[float]:
    """Kiwi's and the router's, in the next pod and in the running one.

    A LimitRange may have added to the latter's, and its status has the old ones during a resize.
    """
    planned = settings.resources, settings.router.resources or _router_resources(settings)
    spec, status = ((pod or {}).get(part, {}) for part in ("spec", "status"))
    containers = (
        *spec.get("initContainers", ()),
        *spec.get("containers", ()),
        *status.get("initContainerStatuses", ()),
        *status.get("containerStatuses", ()),
    )
    limits = [one.limits for one in planned if one] + [
        one.get("resources", {}).get("limits", {})
        for one in containers
        if one["name"] in (keys.KIWI_CONTAINER, keys.ROUTER_CONTAINER)
    ]
    # To Kubernetes, a limit of 0 is none.
    return [cores for one in limits if (cores := float(amount(one.get("cpu", 0))))]


def _router_resources(settings: PodSettings) -> Resources:
    """A quota may demand a limit on each container, and a LimitRange may cap it.

    So the router has a limit where both others do, and a higher one only if it needs that.
    """
    others = [
        (resources or Resources()).limits
        for resources in (settings.resources, settings.sidecar.resources)
    ]
    limits = {
        name: min(enough, max((one[name] for one in others), key=amount), key=amount)
        for name, enough in ROUTER_LIMITS.items()
        if all(name in one for one in others)
    }
    if "memory" in limits:
        limits["memory"] = max(limits["memory"], ROUTER_LEAST_MEMORY, key=amount)
    requests = {
        name: min(usual, limits.get(name, usual), key=amount)
        for name, usual in ROUTER_REQUESTS.items()
    }
    return Resources(requests=requests, limits=limits)
