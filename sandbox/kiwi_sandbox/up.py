"""A sandbox to play with, and how to reach it."""

import shlex
import time
from pathlib import Path

from kiwi_model.protocol import ENGINE_PORT
from kiwi_sandbox.network import ADDRESS_ANNOTATION
from kiwi_sandbox.sandbox import OPERATOR, Sandbox, sandbox
from kiwi_sandbox.screen import download_tools, heading, say, show_command


def serve(directory: Path) -> None:
    download_tools()
    with sandbox(directory) as running:
        explain(running)
        while True:
            running.plane.check_running()
            time.sleep(1)


def explain(running: Sandbox) -> None:
    directory = running.plane.directory
    kubeconfig, programs = shlex.quote(str(running.kubeconfig)), shlex.quote(f"{directory}/bin")
    annotation = ADDRESS_ANNOTATION.format(port=ENGINE_PORT).replace(".", r"\.")
    heading("The sandbox is ready. Ctrl-C stops it.")
    say(f"Engine: {running.engine.description}.")
    say(f"Logs are in {running.plane.logs}, and claims in {directory / 'claims'}.")
    say(f"The operator's metrics are at {running.metrics_urls[OPERATOR]}.")
    heading("In another terminal:")
    show_command(f'export KUBECONFIG={kubeconfig} PATH={programs}:"$PATH"')
    show_command("kubectl kiwi status")
    heading("A Service answers at its cluster IP. For a store named orders:")
    show_command(
        f"ADDRESS=$(kubectl get service orders "
        f"-o jsonpath='{{.metadata.annotations.{annotation}}}')"
    )
    show_command(
        "export REDISCLI_AUTH=$(kubectl get secret orders-connection "
        "-o jsonpath='{.data.password}' | base64 -d)"
    )
    show_command('redis-cli -u "redis://$ADDRESS"')
