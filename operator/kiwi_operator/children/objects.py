"""A store's objects, as they should be.

The claim, the identity and the connection Secret have no owner. They outlive the resource, so a
store that is deleted and made again has its data, knows its volume, and keeps its password.
"""

import base64
import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote
from uuid import UUID

from kiwi_model.protocol import API_PORT, ENGINE_PORT, Declaration
from kiwi_operator.children import names as keys
from kiwi_operator.children.names import Names
from kiwi_operator.children.pod import PodDefaults, pod_template, without_empty
from kiwi_operator.kube import kinds
from kiwi_operator.kube.fields import applied_fields
from kiwi_operator.resource.base import GROUP, Json
from kiwi_operator.resource.spec import Spec

SETTINGS_LABEL = f"{GROUP}/settings-digest"
TEMPLATE_LABEL = f"{GROUP}/template-digest"
ROLLING_LABEL = f"{GROUP}/rolling"
CAPABILITIES_ANNOTATION = f"{GROUP}/sidecar-capabilities"


def secret_values(secret: Json | None) -> dict[str, bytes]:
    return {key: base64.b64decode(value) for key, value in (secret or {}).get("data", {}).items()}


def secret_value(secret: Json | None, key: str) -> bytes:
    """Empty if there is no such Secret or key."""
    return secret_values(secret).get(key, b"")


def token_of(secret: Json | None) -> str:
    return secret_value(secret, keys.TOKEN_KEY).decode(errors="replace").strip()


def is_rolling(stateful_set: Json) -> bool:
    return ROLLING_LABEL in stateful_set["metadata"]["labels"]


def sidecar_image(template: Json) -> str:
    containers = template["spec"].get("initContainers", ())
    return next((one["image"] for one in containers if one["name"] == keys.SIDECAR_CONTAINER), "")


def has_router(template: Json) -> bool:
    return any(one["name"] == keys.ROUTER_CONTAINER for one in template["spec"]["containers"])


def recorded_capabilities(stateful_set: Json) -> list[str]:
    """What the sidecar in its template is known to support."""
    annotations = stateful_set["metadata"].get("annotations", {})
    return list(annotations.get(CAPABILITIES_ANNOTATION, "").split())


@dataclass(frozen=True)
class Connection:
    """What clients are told."""

    password: str = field(repr=False)
    is_routed: bool
    has_tls: bool
    authority: str


@dataclass(frozen=True)
class Blueprint:
    names: Names
    store_uid: str
    spec: Spec
    defaults: PodDefaults
    with_router: bool = True

    @property
    def sidecar_image(self) -> str:
        return self.defaults.sidecar_image_for(self.spec)

    @property
    def claim_name(self) -> str:
        return self.spec.storage.existing_claim or self.names.claim

    def claim(self) -> Json:
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": self.spec.storage.storage_class_name,
            "resources": {"requests": {"storage": self.spec.storage.size}},
        }
        return self._kept(kinds.CLAIM, self.names.claim) | {"spec": without_empty(spec)}

    def identity(self, store_id: UUID) -> Json:
        content = {"immutable": True, "data": {keys.IDENTITY_KEY: str(store_id)}}
        return self._kept(kinds.CONFIG_MAP, self.names.identity) | content

    def connection(self, connection: Connection) -> Json:
        # valkey-cli logs in only if the URL has a user, and Kiwi itself only if it has none.
        login = f"{'default' if connection.is_routed else ''}:{quote(connection.password, safe='')}"
        scheme = "rediss" if connection.has_tls else "redis"
        values = {
            keys.PASSWORD_KEY: connection.password,
            "host": self.names.host,
            "port": str(ENGINE_PORT),
            keys.URL_KEY: f"{scheme}://{login}@{self.names.host}:{ENGINE_PORT}",
        }
        if connection.authority:
            values[keys.AUTHORITY_KEY] = connection.authority
        return self._kept(kinds.SECRET, self.names.connection) | _secret_data(values)

    def token(self, token: str, credentials: dict[str, bytes]) -> Json:
        """Credentials go here, since mounting another Secret would replace the pod."""
        values = {keys.TOKEN_KEY: token} | {key: one.decode() for key, one in credentials.items()}
        return self._owned(kinds.SECRET, self.names.token) | _secret_data(values)

    def declaration(self, declaration: Declaration) -> Json:
        data = {keys.DECLARATION_KEY: declaration.model_dump_json()}
        return self._owned(kinds.CONFIG_MAP, self.names.declaration) | {"data": data}

    def service(self) -> Json:
        settings = self.spec.service
        service = self._owned(kinds.SERVICE, self.names.store)
        extras = {
            "labels": settings.labels | self.names.labels,
            "annotations": settings.annotations,
        }
        service["metadata"] |= without_empty(extras)
        spec = {
            "type": settings.type,
            # A sidecar's crash makes the pod unready. The router goes on serving.
            "publishNotReadyAddresses": True,
            "selector": self.names.selector,
            "ports": [_port("redis", ENGINE_PORT)],
            "loadBalancerSourceRanges": settings.load_balancer_source_ranges,
        }
        return service | {"spec": without_empty(spec)}

    def headless_service(self) -> Json:
        """Gives the sidecar a name, also while its store is refused."""
        spec = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": self.names.selector,
            "ports": [_port(keys.CONTROL_PORT_NAME, API_PORT)],
        }
        return self._owned(kinds.SERVICE, self.names.headless_service) | {"spec": spec}

    def edits_pod(self, live: Json) -> bool:
        """Whether the spec has other pod settings than this StatefulSet was given."""
        return bool(live["metadata"]["labels"].get(SETTINGS_LABEL) != self._settings_digest)

    def is_outdated(self, live: Json) -> bool:
        """Whether the operator, and not the spec, has changed since this StatefulSet's template."""
        if self.edits_pod(live):
            return sidecar_image(live["spec"]["template"]) != self.sidecar_image
        return bool(live["metadata"]["labels"].get(TEMPLATE_LABEL) != self._template_digest)

    def stateful_set(
        self, capabilities: Collection[str], *, keeping: Json | None = None, rolling: bool = False
    ) -> Json:
        """With `keeping`, the pod stays as that StatefulSet has it."""
        template: Json | None = self._template
        digests = {SETTINGS_LABEL: self._settings_digest, TEMPLATE_LABEL: self._template_digest}
        if keeping:
            running = {label: keeping["metadata"]["labels"].get(label) for label in digests}
            if running != digests:
                digests, template = running, applied_fields(keeping).get("spec", {}).get("template")

        stateful_set = self._owned(kinds.STATEFUL_SET, self.names.store)
        turn = {ROLLING_LABEL: "true"} if rolling else {}
        stateful_set["metadata"]["labels"] |= without_empty(digests) | turn
        known = {CAPABILITIES_ANNOTATION: " ".join(sorted(capabilities))}
        stateful_set["metadata"]["annotations"] = known
        spec = {
            "replicas": 1,
            "serviceName": self.names.headless_service,
            "selector": {"matchLabels": self.names.selector},
            # Under the default policy, a corrected template never replaces an unready pod.
            "podManagementPolicy": "Parallel",
            "template": template,
        }
        return stateful_set | {"spec": without_empty(spec)}

    @cached_property
    def _template(self) -> Json:
        return pod_template(
            self.names, self.claim_name, self.spec, self.defaults, with_router=self.with_router
        )

    @cached_property
    def _template_digest(self) -> str:
        return _digest(self._template)

    @cached_property
    def _settings_digest(self) -> str:
        return _digest([self.claim_name, self.spec.shaping_pod()])

    def _kept(self, kind: kinds.Kind, name: str) -> Json:
        metadata = {"namespace": self.names.namespace, "name": name, "labels": self.names.labels}
        return kind.header | {"metadata": metadata}

    def _owned(self, kind: kinds.Kind, name: str) -> Json:
        owner = {"name": self.names.store, "uid": self.store_uid, "controller": True}
        child = self._kept(kind, name)
        child["metadata"]["ownerReferences"] = [kinds.STORE.header | owner]
        return child


def _port(name: str, number: int) -> Json:
    return {"name": name, "port": number, "targetPort": number, "protocol": "TCP"}


def _secret_data(values: dict[str, str]) -> Json:
    return {"data": {key: base64.b64encode(text.encode()).decode() for key, text in values.items()}}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
