"""Fills a store with generated strings, written as Kiwi's rows straight into its instances."""

from kiwi_sidecar.kiwi.instance import open_instance  # isort: skip

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from kiwi_sidecar.kiwi import rows
from kiwi_sidecar.kiwi.families import HASH_DATA, META
from kiwi_sidecar.rocks.database import Database, Mode
from kiwi_sidecar.rocks.library import call
from kiwi_sidecar.topology.hashing import CRC16_ARC_TABLE, kiwi_slot
from kiwi_sidecar.topology.model import Topology
from kiwi_sidecar.volume.create import init
from kiwi_sidecar.volume.store import read_state

KEY_PREFIX, KEY_DIGITS = b"key:", 12
_KEYS_PER_BATCH = 100_000
_PUT_IN_FAMILY = 5


def create_store(volume: Path, *, instances: int, keys: int, value_bytes: int, seed: int) -> None:
    """Keys have 16 bytes, and half of each value is compressible."""
    init(volume, Topology(db_instance_num=instances))
    paths = [volume / one.path for one in read_state(volume).layout.instances]
    databases = [open_instance(path, Mode.READ_WRITE) for path in paths]
    random = np.random.default_rng(seed)
    with ThreadPoolExecutor(instances) as pool:
        for first in range(0, keys, _KEYS_PER_BATCH):
            user_keys = _user_keys(np.arange(first, min(first + _KEYS_PER_BATCH, keys)))
            puts = _puts(user_keys, value_bytes, random)
            owners = _slots(user_keys) % instances
            list(pool.map(_write, databases, [puts[owners == one] for one in range(instances)]))
    for database in databases:
        database.flush()
        database.wait_for_compactions()
        database.close()


def add_hash(volume: Path, fields: int) -> None:
    if not fields:
        return
    key, version = b"large hash", time.time_ns() // 1000
    instances = read_state(volume).layout.instances
    prefix = rows.data_prefix(HASH_DATA, key, version=version, incarnation=0)
    padding = bytes(rows.PADDING)
    numbers = fields.to_bytes(8, "little") + version.to_bytes(8, "little")
    path = volume / instances[kiwi_slot(key) % len(instances)].path
    with open_instance(path, Mode.READ_WRITE) as database:
        meta = bytes([rows.HASH]) + numbers + padding + bytes(16)
        database.write([(META, rows.meta_key(key), meta)], wal=False)
        for first in range(0, fields, _KEYS_PER_BATCH):
            names = _user_keys(np.arange(first, min(first + _KEYS_PER_BATCH, fields)))
            row_keys = _join(len(names), prefix, names, padding)
            values = _join(len(names), names, padding, bytes(8))
            _write(database, _put_operations(HASH_DATA, row_keys, values))
        database.flush()


def _user_keys(numbers: np.ndarray) -> np.ndarray:
    digits = numbers[:, None] // 10 ** np.arange(KEY_DIGITS - 1, -1, -1) % 10 + ord("0")
    return _join(len(numbers), KEY_PREFIX, digits.astype(np.uint8))


def _slots(user_keys: np.ndarray) -> np.ndarray:
    table, crc = np.array(CRC16_ARC_TABLE), np.zeros(len(user_keys), np.int64)
    for column in user_keys.T:
        crc = crc >> 8 ^ table[(crc ^ column) & 0xFF]
    return crc


def _puts(user_keys: np.ndarray, value_bytes: int, random: np.random.Generator) -> np.ndarray:
    count, noisy = len(user_keys), value_bytes // 2
    key = _join(count, bytes(rows.RESERVED), user_keys, bytes(2 + rows.PADDING))
    noise = random.integers(ord("!"), ord("~"), (count, noisy), np.uint8)
    times = bytes(rows.PADDING) + (time.time_ns() // 1000).to_bytes(8, "little") + bytes(8)
    value = _join(count, bytes([rows.STRING]), noise, b"x" * (value_bytes - noisy), times)
    return _put_operations(META, key, value)


def _put_operations(family: int, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """As a RocksDB write batch holds them."""
    kind = bytes([_PUT_IN_FAMILY, family])
    return _join(len(keys), kind, _varint(keys.shape[1]), keys, _varint(values.shape[1]), values)


def _join(count: int, *parts: bytes | np.ndarray) -> np.ndarray:
    return np.hstack(
        [
            np.broadcast_to(np.frombuffer(part, np.uint8), (count, len(part)))
            if isinstance(part, bytes)
            else part
            for part in parts
        ]
    )


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )


def _write(database: Database, puts: np.ndarray) -> None:
    content = bytes(8) + len(puts).to_bytes(4, "little") + puts.tobytes()
    batch = call("writebatch_create_from", content, len(content))
    database.write_batch(batch, wal=False)
    call("writebatch_destroy", batch)
