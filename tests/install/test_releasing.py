"""The release workflow, and the charts and the manifest that it publishes."""

import os
import subprocess
import tomllib

import pytest
import yaml
from click.testing import CliRunner

from charts import package
from charts.generate import CHECKOUT, PLAIN_MANIFEST
from kiwi_sandbox import tools
from tests.charts.helm import Helm, render

WORKFLOW = CHECKOUT / ".github" / "workflows" / "release.yml"
JOBS = yaml.safe_load(WORKFLOW.read_text())["jobs"]
VERSION = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
REPOSITORY = "registry.example.com:5000/team/kiwi-operator"


def test_actionlint_accepts_the_workflow():
    programs = tools.install("actionlint 1.*", "shellcheck")
    command = [programs / "actionlint", f"-shellcheck={programs / 'shellcheck'}", WORKFLOW]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("tag", "status", "names"),
    [
        (f"v{VERSION}", 0, [f"VERSION={VERSION}", "IMAGE=ghcr.io/some-owner/a-fork"]),
        (f"v{VERSION}.1", 1, []),
    ],
)
def test_the_names_come_from_the_repository_and_the_tag_must_match(tag, status, names, tmp_path):
    script = next(step["run"] for step in JOBS["publish"]["steps"] if "run" in step)
    (exported := tmp_path / "exported").touch()
    given = {"GITHUB_REF_NAME": tag, "GITHUB_REPOSITORY": "Some-Owner/A-Fork"}
    environment = os.environ | given | {"GITHUB_ENV": str(exported)}
    result = subprocess.run(["bash", "-ec", script], cwd=CHECKOUT, env=environment)
    assert (result.returncode, exported.read_text().split()) == (status, names)


def test_the_packaged_chart_and_manifest_name_the_published_image(tmp_path):
    package.main([REPOSITORY, str(tmp_path)], standalone_mode=False)
    image = f"{REPOSITORY}:{VERSION}"
    objects = render(tmp_path / f"kiwi-operator-{VERSION}.tgz")
    (container,) = objects["Deployment/kiwi-operator"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == image
    assert f"--sidecar-image={image}" in container["command"]
    manifest = (tmp_path / "kiwi-operator.yaml").read_text()
    assert manifest.count(image) == 2
    assert manifest.replace(image, f"kiwi-operator:{VERSION}") == PLAIN_MANIFEST.read_text()
    assert "name: kiwi-store" in Helm()("show", "chart", tmp_path / f"kiwi-store-{VERSION}.tgz")


@pytest.mark.parametrize("repository", ["example.com/kiwi:1", "example.com/Team/kiwi", ""])
def test_a_repository_that_cannot_be_pulled_from_is_rejected(repository, tmp_path):
    result = CliRunner().invoke(package.main, [repository, str(tmp_path)])
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
