"""The names and labels of a store's objects. Running stores depend on them: never change one."""

from kiwi_operator.resource.base import MANAGER, MANAGER_LABEL, STORE_LABEL

IDENTITY_KEY = "storeId"
DECLARATION_KEY = "declaration.json"
PASSWORD_KEY = "password"
URL_KEY = "url"
AUTHORITY_KEY = "ca.crt"
TOKEN_KEY = "token"

SIDECAR_CONTAINER = "sidecar"
KIWI_CONTAINER = "kiwi"
ROUTER_CONTAINER = "router"
CONTAINERS = KIWI_CONTAINER, ROUTER_CONTAINER, SIDECAR_CONTAINER
CONTROL_PORT_NAME = "control"

MOUNTS = {
    name: f"/kiwistore-{name}"
    for name in ("claim", "run", "scratch", "declaration", "token", "connection")
}
BACKUP_MOUNT = "/backups"
WEB_IDENTITY_MOUNT = "/kiwistore-web-identity"
WEB_IDENTITY_TOKEN = "token"
# Every volume that a pod may have. Those beyond `MOUNTS` are there only if the spec asks.
VOLUME_PATHS = MOUNTS | {"backups": BACKUP_MOUNT, "web-identity": WEB_IDENTITY_MOUNT}


class Names:
    """The StatefulSet and the clients' Service have the store's own name."""

    def __init__(self, namespace: str, store: str) -> None:
        self.namespace, self.store = namespace, store
        self.pod = f"{store}-0"
        self.claim = f"{store}-data"
        self.identity = f"{store}-identity"
        self.declaration = f"{store}-declaration"
        self.connection = f"{store}-connection"
        self.token = f"{store}-token"
        self.headless_service = f"{store}-headless"
        self.host = f"{store}.{namespace}.svc"

    @property
    def selector(self) -> dict[str, str]:
        return {STORE_LABEL: self.store}

    @property
    def labels(self) -> dict[str, str]:
        """None of the store's own, and no `instance`: GitOps tools prune what carries theirs."""
        return {MANAGER_LABEL: MANAGER} | self.selector
