"""The `kiwi-operator` command."""

import asyncio
import importlib.metadata
import logging
from pathlib import Path

import click

from kiwi_operator import manifests
from kiwi_operator.children.pod import PodDefaults
from kiwi_sidecar.refusal import Refusal

VERSION = importlib.metadata.version("kiwi-operator")
REFUSED = 3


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
    help="For new pods. A running store keeps its sidecar until its pod's settings are edited.",
)
@click.option(
    "--platform-assigns-user",
    is_flag=True,
    help="Leave pods' user and group IDs to the cluster, as OpenShift requires.",
)
@click.option(
    "--health-url",
    help="Answer liveness probes here, such as http://0.0.0.0:8080/healthz. The default is not to.",
)
def run(
    kubeconfig: str | None,
    namespaces: tuple[str, ...],
    sidecar_image: str,
    platform_assigns_user: bool,
    health_url: str | None,
) -> None:
    """Reconcile KiwiStores until interrupted."""
    from kiwi_operator import runtime  # kopf and the client take a second to import

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kiwi_operator").setLevel(logging.INFO)
    operator = runtime.run(
        kubeconfig=kubeconfig,
        namespaces=namespaces,
        defaults=PodDefaults(sidecar_image, platform_assigns_user),
        health_url=health_url,
    )
    try:
        asyncio.run(operator)
    except Refusal as refusal:
        click.echo(refusal, err=True)
        raise SystemExit(REFUSED) from None


@main.command(hidden=True)
@click.argument("checkout", type=click.Path(exists=True, file_okay=False, path_type=Path))
def generate(checkout: Path) -> None:
    """Rewrite crds/ and the chart's generated files."""
    for path, text in manifests.generated_files().items():
        (checkout / path).parent.mkdir(parents=True, exist_ok=True)
        (checkout / path).write_text(text)
