"""The names and labels of a store's objects. Running stores depend on them: never change one."""

from dataclasses import dataclass

from kiwi_operator.resource.base import MANAGER, MANAGER_LABEL, STORE_LABEL

IDENTITY_KEY = "storeId"
DECLARATION_KEY = "declaration.json"
PASSWORD_KEY = "password"
TOKEN_KEY = "token"

SIDECAR_CONTAINER = "sidecar"
KIWI_CONTAINER = "kiwi"
ROUTER_CONTAINER = "router"
CONTROL_PORT_NAME = "control"

MOUNTS = {
    name: f"/kiwistore-{name}"
    for name in ("claim", "run", "scratch", "declaration", "token", "connection")
}
BACKUP_MOUNT = "/backups"


@dataclass(frozen=True)
class Names:
    """The StatefulSet and the clients' Service have the store's own name."""

    namespace: str
    store: str

    @property
    def pod(self) -> str:
        return f"{self.store}-0"

    @property
    def claim(self) -> str:
        return f"{self.store}-data"

    @property
    def identity(self) -> str:
        return f"{self.store}-identity"

    @property
    def declaration(self) -> str:
        return f"{self.store}-declaration"

    @property
    def connection(self) -> str:
        return f"{self.store}-connection"

    @property
    def token(self) -> str:
        return f"{self.store}-token"

    @property
    def headless_service(self) -> str:
        return f"{self.store}-headless"

    @property
    def host(self) -> str:
        return f"{self.store}.{self.namespace}.svc"

    @property
    def selector(self) -> dict[str, str]:
        return {STORE_LABEL: self.store}

    @property
    def labels(self) -> dict[str, str]:
        """None of the store's own, and no `instance`: GitOps tools prune what carries theirs."""
        return {MANAGER_LABEL: MANAGER} | self.selector
