"""Where a pod listens."""

from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.network import usable_port


class PodAddress:
    """A port that another program holds on every address, as a local Redis may, is moved."""

    def __init__(self, ip: str, containers: list[Object]) -> None:
        self.ip = ip
        declared = [port for container in containers for port in container.get("ports", [])]
        self._named = {port.get("name"): port["containerPort"] for port in declared}
        self._actual: dict[int, int] = {
            port["containerPort"]: usable_port(ip, port["containerPort"]) for port in declared
        }

    def port(self, declared: int | str) -> int:
        """0, where nothing listens, for a name that no container declares."""
        number: int = declared if isinstance(declared, int) else self._named.get(declared, 0)
        return self._actual.get(number, number)

    def replacements(self) -> dict[str, str]:
        ports = {str(declared): str(actual) for declared, actual in self._actual.items()}
        return {"0.0.0.0": self.ip, **ports}
