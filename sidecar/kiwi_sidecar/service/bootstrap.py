"""Fills a pod's empty volume. `kiwi-store` does it in a child, since it needs RocksDB."""

import logging
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from kiwi_sidecar.protocol import STORE_DIRECTORY, Declaration
from kiwi_sidecar.refusal import Finding, Refusal
from kiwi_sidecar.service.reasons import ServiceReason

_DEEPEST_DATA_DIRECTORY = 3

log = logging.getLogger(__name__)


def bootstrap(volume: Path, declaration: Declaration, closing: threading.Event) -> None:
    """`volume` is a directory at the root of the claim."""
    if declaration.adopt_path is None:
        topology = declaration.reshard_topology or declaration.topology
        _refuse_unadopted_data(volume.parent)
        log.info("Creating a store of %s", topology)
        options = [f"--instances={topology.db_instance_num}", f"--routing={topology.routing}"]
        if topology != declaration.topology:  # so that `reshard` can be changed or removed
            options.append(f"--former={declaration.topology.model_dump_json()}")
        _run(["init", str(volume), *options], closing)
    else:
        source = _inside(volume.parent, declaration.adopt_path)
        count = declaration.topology.db_instance_num
        log.info("Adopting %s", source)
        _run(["adopt", str(volume), f"--from={source}", f"--instances={count}"], closing)


def store_lost(declaration: Declaration) -> Refusal:
    return Refusal(
        ServiceReason.STORE_LOST,
        expected=f"the data of store {declaration.store_id}",
        found="an empty volume",
        next_step="Attach the store's own volume, or restore it from a copy. "
        "An empty store is never made in its place.",
    )


def _refuse_unadopted_data(claim: Path) -> None:
    """Once an empty store has an identity, `bootstrap.adopt` can no longer act."""
    for depth in range(1, _DEEPEST_DATA_DIRECTORY + 1):  # `init` refuses it at the root
        for current in claim.glob("*/" * depth + "0/CURRENT"):
            path = current.parent.parent.relative_to(claim)
            if path.parts[:1] != (STORE_DIRECTORY,):
                raise Refusal(
                    ServiceReason.DATA_NOT_ADOPTED,
                    expected="a claim with no Kiwi data, for a new and empty store",
                    found=f"a Kiwi data directory at {str(path)!r}",
                    next_step="To serve it, put that path in `spec.bootstrap.adopt.path`. "
                    "To start empty, use another claim.",
                )


def _inside(claim: Path, relative: str) -> Path:
    with suppress(ValueError, RuntimeError):  # a NUL, or a loop of links
        source = (claim / relative).resolve()
        if not Path(relative).is_absolute() and source.is_relative_to(claim.resolve()):
            return source
    raise Refusal(
        ServiceReason.ADOPT_PATH_INVALID,
        expected="a relative path that stays inside the claim",
        found=repr(relative),
        next_step="Correct `spec.bootstrap.adopt.path`.",
    )


def _run(arguments: list[str], closing: threading.Event) -> None:
    command = [sys.executable, "-P", "-m", "kiwi_sidecar.cli", *arguments, "--json"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
        printed = None
        while printed is None:
            if closing.is_set():
                child.kill()  # both commands can be repeated after a kill
            with suppress(subprocess.TimeoutExpired):
                printed, _ = child.communicate(timeout=0.2)
    if child.returncode == 0:
        return
    with suppress(ValidationError):
        raise Refusal(**Finding.model_validate_json(printed).model_dump())
    raise Refusal(
        ServiceReason.BOOTSTRAP_FAILED,
        expected=f"`kiwi-store {arguments[0]}` to finish",
        found=f"that it ended with status {child.returncode}",
        next_step="Read the sidecar's log, and check its memory limit. It will try again.",
    )
