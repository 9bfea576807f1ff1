"""How a key becomes a slot."""

from binascii import crc_hqx
from collections.abc import Callable
from dataclasses import dataclass

from kiwi_model.topology.model import Routing

KIWI_SLOTS, REDIS_SLOTS = 65536, 16384


@dataclass(frozen=True)
class SlotHash:
    algorithm: str
    version: int
    hashtag_rule_version: int  # 0 if braces mean nothing
    slot_count: int
    slot_of: Callable[[bytes], int]


def _crc16_arc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = (crc >> 1) ^ (0xA001 if crc & 1 else 0)
    return crc


# Tables, because the compiled row loops cannot call a Python CRC library.
CRC16_ARC_TABLE = tuple(_crc16_arc_of_byte(byte) for byte in range(256))
CRC16_XMODEM_TABLE = tuple(crc_hqx(bytes([byte]), 0) for byte in range(256))


def kiwi_slot(key: bytes) -> int:
    crc = 0
    for byte in key:
        crc = (crc >> 8) ^ CRC16_ARC_TABLE[(crc ^ byte) & 0xFF]
    return crc


def redis_slot(key: bytes) -> int:
    """CRC-16/XMODEM of the first `{tag}` if that is not empty, or else of the key, mod 16384."""
    start = key.find(b"{") + 1
    if start and (end := key.find(b"}", start)) > start:
        key = key[start:end]
    return crc_hqx(key, 0) & 0x3FFF


SLOT_HASHES = {
    Routing.KIWI: SlotHash("crc16-arc", 1, 0, KIWI_SLOTS, kiwi_slot),
    Routing.REDIS: SlotHash("crc16-xmodem", 2, 1, REDIS_SLOTS, redis_slot),
}
