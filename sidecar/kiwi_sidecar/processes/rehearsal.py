"""Has the user's own Kiwi open a clone of a new generation, while the real one still serves."""

import time
from collections.abc import Mapping
from pathlib import Path

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.processes import probe
from kiwi_sidecar.processes.engine import EngineFailure, Starter, death_of
from kiwi_sidecar.processes.launcher import EngineConfig, Launch
from kiwi_sidecar.processes.plan import private_endpoint
from kiwi_sidecar.processes.serving import in_parallel
from kiwi_sidecar.reshard.engine import EngineAway

_REPLY_SECONDS = 30
_DYING_SECONDS = 1
# It shares the container's memory limit and processors with the engine that serves.
_FRUGAL = {
    "memory": "8MB",
    "share-block-cache": "yes",
    "rocksdb-write-buffer-size": str(4 << 20),
    "rocksdb-max-background-jobs": "1",
    "runtime-network-threads": "1",
    "runtime-storage-threads": "2",
}


def rehearse(
    starter: Starter,
    data_dir: Path,
    db_instance_num: int,
    settings: Mapping[str, str],
    types: Mapping[bytes, str],
) -> None:
    config = EngineConfig(
        **private_endpoint().model_dump(),
        store_id=None,
        data_dir=data_dir,
        db_instance_num=db_instance_num,
        settings={**settings, **_FRUGAL},
    )
    launch = starter.launcher.order(starter.await_launcher(), config)
    try:
        starter.await_serving(launch)
        _check_types(launch, types)
    except EngineFailure as failure:
        if failure.was_killed:
            raise EngineAway(f"the rehearsal's engine was {failure.finding.found}") from None
        raise Refusal(
            ServiceReason.REHEARSAL_FAILED,
            expected="an engine that serves a clone of the new generation",
            found=failure.finding.found,
            next_step="The store is as it was. Check Kiwi's version and memory limit, "
            "then try again.",
        ) from None
    finally:
        launch.stop()


def _check_types(launch: Launch, types: Mapping[bytes, str]) -> None:
    """Names no key: keys are the user's data, and a refusal reaches Events."""

    def check(key: bytes) -> None:
        with probe.logged_in(launch.config, _REPLY_SECONDS) as connection:
            reply = connection.call(b"TYPE", key)
        if reply != types[key].encode():
            found = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
            raise probe.WrongAnswer(f"answers TYPE with '{found}' for a {types[key]} key")

    try:
        in_parallel(check, types)  # each waits for Kiwi's batch timer
    except (OSError, probe.WrongAnswer) as error:
        time.sleep(_DYING_SECONDS)  # one that is being stopped replies with errors first
        if launch.is_over():
            raise death_of(launch) from None
        deed = f"stopped answering ({error})" if isinstance(error, OSError) else str(error)
        raise EngineFailure(launch, deed) from None
