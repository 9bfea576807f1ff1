"""The operator's Helm release."""

from pathlib import Path

from tests.kubelet import images
from tests.kubelet.cluster import PATIENCE_SECONDS, eventually

CHECKOUT = Path(__file__).parents[2]
NAME = "kiwi-operator"


class Release:
    def __init__(self, cluster):
        self.cluster = cluster

    def install(self, image=images.OPERATOR, *, source=CHECKOUT):
        """Or upgrades."""
        repository, _, tag = image.rpartition(":")
        self.cluster.helm(
            "upgrade",
            "--install",
            NAME,
            source / "charts" / NAME,
            f"--set=image.repository={repository},image.tag={tag}",
            "--wait",
            f"--timeout={PATIENCE_SECONDS}s",
        )
        self._wait_for_pods([image])

    def uninstall(self):
        self.cluster.helm("uninstall", NAME, "--ignore-not-found")
        self._wait_for_pods([])

    def scale(self, count):
        self.cluster.kubectl("scale", "deployment", NAME, f"--replicas={count}")
        self._wait_for_pods([images.OPERATOR] * count)

    def pods(self):
        return self.cluster.get("pods").get("items", [])

    def _wait_for_pods(self, wanted):
        @eventually
        def _():
            assert [pod["spec"]["containers"][0]["image"] for pod in self.pods()] == wanted
