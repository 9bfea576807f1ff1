"""Builds the images with buildah, which needs no daemon, on a base that needs no registry."""

import ast
import fcntl
import os
import shutil
import ssl
import sys
import tarfile

import platformdirs

from kiwi_operator.children.names import MOUNTS
from kiwi_sandbox import tools
from kiwi_sandbox.tools import find_engine
from kiwi_sidecar import failpoints
from tests.kubelet.programs import require, run
from tests.support.s3 import SEAWEEDFS

REPOSITORY = "localhost/kiwi-operator"
OPERATOR = f"{REPOSITORY}:e2e"
PREVIOUS = f"{REPOSITORY}:e2e-previous"
WITH_FAILPOINTS = f"{REPOSITORY}:e2e-failpoints"
KIWI = "localhost/kiwi:e2e"
S3 = "localhost/s3:e2e"

# On the claim, so that those which are still armed outlive a pod.
FAILPOINTS = MOUNTS["claim"]

CACHE = platformdirs.user_cache_path("kiwi-e2e")
LOCAL_BASE = "localhost/python-base:bookworm"
BASE_PACKAGES = "ca-certificates,netbase,tzdata,python3-pip,python3-venv,python-is-python3"
SLOW_STAGES = ("dependencies", "rocksdb")
PIP_SETTINGS = {"index-url", "extra-index-url", "trusted-host", "proxy", "default-timeout"}
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def build_all(source, previous_source, directory):
    """Returns one OCI archive of all the images."""
    require(buildah="buildah")
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another run would move the same tags
        _build(Builder(directory), source, previous_source)
        return _export([OPERATOR, PREVIOUS, WITH_FAILPOINTS, KIWI, S3], directory)


def _build(builder, source, previous_source):
    # With no tag, their layers would be pruned.
    for stage in SLOW_STAGES:
        builder.build(f"{REPOSITORY}:stage-{stage}", source, f"--target={stage}")
    builder.build(OPERATOR, source)
    if previous_source == source:
        buildah("tag", OPERATOR, PREVIOUS)
    else:
        builder.build(PREVIOUS, previous_source)
    builder.derive(WITH_FAILPOINTS, OPERATOR, f"ENV {failpoints.ENVIRONMENT_VARIABLE}={FAILPOINTS}")
    if (engine := find_engine()).is_real:
        builder.wrap(KIWI, engine.path)
    else:
        builder.derive(KIWI, OPERATOR, "USER 0", "RUN ln -s $(which kiwi-stand-in) /usr/bin/kiwi")
    builder.wrap(S3, tools.install(SEAWEEDFS) / "weed")
    buildah("rmi", "--prune")


def buildah(*arguments):
    storage = f"--root={CACHE}/storage", f"--runroot={CACHE}/run", "--storage-driver=overlay"
    return run("buildah", *storage, *arguments)


class Builder:
    def __init__(self, directory):
        self._directory = directory
        pip_conf = directory / "pip.conf"
        pip_conf.write_text(_pip_conf())
        # Mounted, so that they stay out of the images. buildah passes proxy variables on itself.
        self._host_settings = [
            f"--volume={pip_conf}:/etc/pip.conf:ro",
            f"--volume={ssl.get_default_verify_paths().cafile or CERTIFICATES}:{CERTIFICATES}:ro",
        ]
        self._base = os.environ.get("E2E_BASE", LOCAL_BASE)
        known = buildah("images", "--format={{.Name}}:{{.Tag}}").split()
        if self._base == LOCAL_BASE and LOCAL_BASE not in known:
            self._build_local_base()

    def build(self, name, context, *options):
        options += "--layers", "--isolation=chroot", f"--build-arg=BASE={self._base}"
        buildah("build", *options, *self._host_settings, f"--tag={name}", context)

    def derive(self, name, parent, *instructions, files=()):
        context = self._directory / "context"
        context.mkdir()
        for file in files:
            shutil.copy(file, context)
        (context / "Dockerfile").write_text("\n".join([f"FROM {parent}", *instructions]))
        self.build(name, context)
        shutil.rmtree(context)

    def wrap(self, name, program):
        self.derive(name, self._base, f"COPY {program.name} /usr/local/bin/", files=[program])

    def _build_local_base(self):
        """Debian 12 with its own Python 3.11. Like python:3.11-slim-bookworm, with no bytecode."""
        require(mmdebstrap="mmdebstrap")
        root = self._directory / "base.tar"
        run(
            "mmdebstrap",
            "--variant=minbase",
            f"--include={BASE_PACKAGES}",
            '--aptopt=Acquire::Retries "5"',
            *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")),
            '--customize-hook=find "$1/usr" -name __pycache__ -prune -exec rm -r {} +',
            "bookworm",
            root,
        )
        environment = "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin LANG=C.UTF-8"
        self.derive(LOCAL_BASE, "scratch", "ADD base.tar /", environment, files=[root])
        root.unlink()


def _pip_conf():
    """The host's choice of package index, whether from its files or its environment."""
    settings = {}
    listing = run(sys.executable, "-m", "pip", "config", "list").splitlines()
    for line in sorted(listing, key=lambda line: line.startswith(":env:")):
        name, _, value = line.partition("=")
        if (key := name.rpartition(".")[2]) in PIP_SETTINGS:
            settings[key] = " ".join(ast.literal_eval(value).split())
    lines = [f"{key} = {value}\n" for key, value in (settings | {"cert": CERTIFICATES}).items()]
    return "[global]\n" + "".join(lines)


def _export(names, directory):
    layout, archive = directory / "layout", directory / "images.tar"
    for name in names:
        buildah("push", "--compression-level=1", name, f"oci:{layout}:{name}")
    with tarfile.open(archive, "w") as tar:
        for entry in layout.iterdir():
            tar.add(entry, entry.name)
    shutil.rmtree(layout)
    return archive
