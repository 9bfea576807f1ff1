"""Reads and writes a volume's one versioned value.

There is one writer, and any number of readers that take no lock. `Store.state` is always a state
that is on the disk.
"""

import json
import logging
import shlex
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError

import kiwi_metadata
from kiwi_model.reasons import VolumeReason, unknown_format
from kiwi_model.refusal import Refusal, first_problem
from kiwi_model.state import FORMAT_VERSION, StoreState
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.paths import is_directory
from kiwi_sidecar.volume import epoch_floor, errors, layout, requirements

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Change = Callable[[StoreState], StoreState]

_MAX_STATE_BYTES = 4 << 20


def read_state(volume: Path) -> StoreState:
    """Changes nothing, and works beside a writer."""
    with _opening(volume), open_value(volume, read_only=True) as value:
        return _decode(volume, value.read())


def on_current_state(volume: Path, action: Callable[[StoreState], Result]) -> Result:
    """For a reader beside a sidecar: a refusal stands only if no reshard switched meanwhile."""
    state = read_state(volume)
    while True:
        try:
            return action(state)
        except Refusal:
            earlier, state = state, read_state(volume)
            if state.epoch == earlier.epoch:
                raise


def open_value(volume: Path, **options: Any) -> kiwi_metadata.VersionedValue:
    return kiwi_metadata.VersionedValue(
        volume / layout.META, "state", max_size=_MAX_STATE_BYTES, **options
    )


def write_first_state(volume: Path, state: StoreState) -> None:
    with open_value(volume) as value:
        value.write(_encode(state), persist=True)


class Store:
    """The writer. A write that fails raises `Refusal`, leaves `state` as it was, and can be tried
    again. Whatever it left on the disk is taken back before the next write or engine start."""

    def __init__(self, volume: Path, value: kiwi_metadata.VersionedValue) -> None:
        self.volume = volume
        self._value = value
        self._state = _decode(volume, value.read())
        self._mutex = threading.RLock()

    @classmethod
    def open(cls, volume: Path) -> Self:
        volume = volume.absolute()
        read_state(volume)  # so that a volume we refuse is not even given a lock file
        with _opening(volume):
            try:
                value = open_value(volume, create=False).open()
            except OSError as error:
                raise errors.unwritable(volume, error) from error
            try:
                requirements.make_private(volume)
                return cls(volume, value)
            except BaseException:
                value.close()
                raise

    def close(self) -> None:
        with self._mutex:
            self._value.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def state(self) -> StoreState:
        return self._state

    def update(self, change: Change) -> StoreState:
        """Durable on return. `change` runs under the lock, on the newest state."""
        with self._mutex:
            state = change(self._state)
            with self._writing():
                if state != self._state:
                    self._value.write(_encode(state), persist=True)
                    self._state = state
            try:
                self._value.reclaim()
            except OSError as error:
                logger.warning("Could not free old versions of the metadata: %s", error)
            return state

    def commit(self, change: Change) -> StoreState:
        """Switches layouts. If it raises, `raise_epoch_floor` settles that it did not."""
        with self._mutex:
            state = change(self._state)
            with self._writing():
                sequence = self._value.last_committed + 1
                try:
                    self._value.prepare(sequence, _encode(state))
                    failpoint("commit-prepared")
                    self._value.confirm_committed(sequence)
                except OSError:
                    with suppress(OSError):  # then every later write tries it first
                        self._value.abort(sequence)
                    raise
            self._state = state
            failpoint("commit-confirmed")
            try:
                self.raise_epoch_floor()
            except Refusal as refusal:  # no engine starts until a later call succeeds
                logger.warning("%s", refusal)
            failpoint("commit-fenced")
            return state

    def raise_epoch_floor(self) -> None:
        """Call it before every engine start. Once it returns, a restart finds this same layout."""
        with self._mutex, self._writing():
            epoch_floor.raise_to(self.volume, self._state.epoch)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            # Takes back whatever a failed write may have left on the disk.
            self._value.abort(self._value.last_committed + 1)
            yield
        except OSError as error:
            raise errors.unwritable(self.volume, error) from error


def _encode(state: StoreState) -> bytes:
    content = state.model_dump_json().encode()
    # `model_copy` validates nothing, and a state that cannot be read back would end the store.
    StoreState.model_validate_json(content)
    return content


def _decode(volume: Path, content: bytes) -> StoreState:
    try:
        return StoreState.model_validate_json(content)
    except ValidationError as error:
        found = first_problem(error, "its content")
    with suppress(ValueError, LookupError, TypeError):
        if (version := json.loads(content)["format_version"]) != FORMAT_VERSION:
            raise unknown_format(f"volume format {version}, not {FORMAT_VERSION}")
    raise errors.metadata_damaged(volume, found)


@contextmanager
def _opening(volume: Path) -> Iterator[None]:
    with errors.reading(volume):
        try:
            if not is_directory(volume / layout.META):
                raise _no_state(volume)
            yield
        except kiwi_metadata.NoValueError:
            raise _no_state(volume) from None
        except kiwi_metadata.LockedError:
            raise errors.in_use(volume, "another process writing its metadata") from None
        except kiwi_metadata.UnknownFormatError as error:
            raise unknown_format(str(error).rstrip(".")) from None
        except (kiwi_metadata.DamagedError, kiwi_metadata.ScanLimitError) as error:
            raise errors.metadata_damaged(volume, str(error).rstrip(".")) from None


def _no_state(volume: Path) -> Refusal:
    expected = f"a store at {volume}"
    names = layout.contents(volume)
    if not names:
        return Refusal(
            VolumeReason.VOLUME_EMPTY,
            expected=expected,
            found="an empty volume",
            next_step="If the store has had data, attach its volume or restore a copy of it. "
            "`kiwi-store init` makes a new, empty store.",
        )
    if layout.GENERATIONS in names:
        return errors.metadata_damaged(volume, "data with no metadata")
    is_kiwi = layout.is_plain_kiwi(volume)
    return Refusal(
        VolumeReason.VOLUME_FOREIGN,
        expected=expected,
        found="a plain Kiwi data directory" if is_kiwi else errors.some_of(names),
        next_step=f"Take it over: `kiwi-store adopt NEW_VOLUME --from {shlex.quote(str(volume))}`."
        if is_kiwi
        else "Check the path, and which volume is mounted there.",
    )
