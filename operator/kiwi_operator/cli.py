"""The `kiwi-operator` command."""

import contextlib
import importlib.metadata
import logging
import re
from pathlib import Path
from typing import Any

import click
import uvloop
from yarl import URL

from kiwi_model.refusal import Refusal
from kiwi_operator import manifests
from kiwi_operator.children.pod import PodDefaults
from kiwi_operator.kube.cache import Key

VERSION = importlib.metadata.version("kiwi-operator")
REFUSED = 3


def _lease_key(_context: object, _option: object, text: str | None) -> Key | None:
    if text is None:
        return None
    if not re.fullmatch(r"[a-z0-9][-a-z0-9]*/[a-z0-9][-.a-z0-9]*", text):
        raise click.BadParameter("give a namespace and a name, such as kiwi-system/kiwi-operator.")
    return Key(*text.split("/"))


def _listening_url(_context: object, _option: object, text: str | None) -> URL | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        if (url := URL(text)).scheme == "http" and url.explicit_port:
            return url
    raise click.BadParameter("give a host and a port, such as http://0.0.0.0:8081/metrics.")


@click.group()
@click.version_option(VERSION)
def main() -> None:
    """Runs Kiwi on Kubernetes."""


@main.command(context_settings={"show_default": True})
@click.option(
    "--kubeconfig",
    envvar="KUBECONFIG",
    show_envvar=True,
    help="The cluster to work on. Without it, the pod's own service account is used.",
)
@click.option(
    "--namespace",
    "namespaces",
    multiple=True,
    help="Watch only this namespace. Can be repeated. The default is all of them.",
)
@click.option(
    "--sidecar-image",
    default=f"kiwi-operator:{VERSION}",
    help="For new pods. A running store keeps its sidecar until its pod is edited or rolled.",
)
@click.option(
    "--platform-assigns-user",
    is_flag=True,
    help="Leave pods' user and group IDs to the cluster, as OpenShift requires.",
)
@click.option(
    "--roll-sidecars",
    is_flag=True,
    help="Replace outdated pods, one store at a time and never during a reshard or a backup.",
)
@click.option(
    "--lease",
    metavar="NAMESPACE/NAME",
    callback=_lease_key,
    help="Act only while holding this Lease, and stand by otherwise. By default none is needed.",
)
@click.option(
    "--lease-seconds",
    type=click.IntRange(2, 3600),
    default=15,
    help="How long a standby waits for an operator that has died.",
)
@click.option(
    "--health-url",
    help="Answer liveness probes here, such as http://0.0.0.0:8080/healthz. The default is not to.",
)
@click.option(
    "--metrics-url",
    callback=_listening_url,
    help="Serve metrics here, such as http://0.0.0.0:8081/metrics. The default is not to.",
)
def run(sidecar_image: str, platform_assigns_user: bool, **options: Any) -> None:
    """Reconcile KiwiStores until interrupted."""
    from kiwi_operator import metrics
    from kiwi_operator.controller import runtime

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kiwi_operator").setLevel(logging.INFO)
    metrics.BUILD.info({"version": VERSION})
    defaults = PodDefaults(sidecar_image, platform_assigns_user)
    operator = runtime.run(runtime.Options(defaults=defaults, **options))
    try:
        uvloop.run(operator)
    except Refusal as refusal:
        click.echo(refusal, err=True)
        raise SystemExit(REFUSED) from None


@main.command(hidden=True)
@click.argument("checkout", type=click.Path(exists=True, file_okay=False, path_type=Path))
def generate(checkout: Path) -> None:
    """Rewrite crds/, the chart's generated files and docs/fields.md."""
    for path, text in manifests.generated_files().items():
        (checkout / path).parent.mkdir(parents=True, exist_ok=True)
        (checkout / path).write_text(text)
