"""Writes a release's charts and plain manifest, which name the image that is published with them.

Run `python -m charts.package REPOSITORY DIRECTORY`, or `make dist IMAGE=REPOSITORY`.
"""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import click

from charts.generate import HELM, OPERATOR_CHART, PLAIN_MANIFEST, STORE_CHART, plain_manifest
from kiwi_sandbox import tools

# An optional registry, then a path in lower case. The tag is always the chart's appVersion.
_REPOSITORY = re.compile(r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*", re.ASCII)


@click.command()
@click.argument("repository")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
def main(repository: str, directory: Path) -> None:
    if not _REPOSITORY.fullmatch(repository):
        raise click.UsageError("Give a repository in lower case and with no tag.")
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as home:
        chart = shutil.copytree(OPERATOR_CHART, Path(home, OPERATOR_CHART.name))
        _set_repository(chart / "values.yaml", repository)
        helm = tools.install(HELM) / "helm"
        command = [helm, "package", chart, STORE_CHART, f"--destination={directory}"]
        subprocess.run(command, env={"HOME": home}, check=True)
        (directory / PLAIN_MANIFEST.name).write_text(plain_manifest(chart))


def _set_repository(values: Path, repository: str) -> None:
    """As text, so that `helm show values` keeps the comments."""
    before, after = values.read_text().split("repository: kiwi-operator\n")
    values.write_text(f"{before}repository: {json.dumps(repository)}\n{after}")


if __name__ == "__main__":
    main()
