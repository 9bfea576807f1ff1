"""Helm, tied to one kubeconfig or to none. Keyword arguments go into a values file."""

import json
import subprocess
import tempfile
from dataclasses import dataclass

import yaml

from charts.generate import HELM
from kiwi_sandbox import tools
from kiwi_sandbox.kubectl import Kubectl

MONITORING = {name: {"enabled": True} for name in ("podMonitors", "prometheusRule", "dashboard")}


@dataclass(frozen=True)
class Helm:
    kubectl: Kubectl | None = None
    version: str = HELM

    def attempt(self, *arguments, **values):
        namespace = self.kubectl.namespace if self.kubectl else "somewhere"
        command = [tools.install(self.version) / "helm", f"--namespace={namespace}", *arguments]
        cluster = {"KUBECONFIG": str(self.kubectl.kubeconfig)} if self.kubectl else {}
        with tempfile.TemporaryDirectory() as home:
            return subprocess.run(
                [*command, "--values=-"] if values else command,
                input=json.dumps(values, ensure_ascii=False),
                env={"HOME": home} | cluster,
                capture_output=True,
                text=True,
            )

    def __call__(self, *arguments, **values):
        result = self.attempt(*arguments, **values)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def refusal(self, *arguments, **values):
        result = self.attempt(*arguments, **values)
        assert result.returncode != 0, result.stdout
        return result.stderr


def render(chart, *arguments, **values):
    """The objects of a release named orders, by kind and name."""
    text = Helm()("template", "orders", chart, *arguments, **values)
    objects = filter(None, yaml.load_all(text, yaml.CSafeLoader))
    return {f"{one['kind']}/{one['metadata']['name']}": one for one in objects}
