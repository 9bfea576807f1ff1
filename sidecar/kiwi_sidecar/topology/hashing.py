"""How a key becomes a slot."""

from binascii import crc_hqx
from dataclasses import dataclass

from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.topology.model import Routing
from kiwi_sidecar.topology.reasons import TopologyReason


@dataclass(frozen=True)
class SlotHash:
    algorithm: str
    version: int
    hashtag_rule_version: int
    slot_count: int


# Hash-tag rule 0 is "braces mean nothing".
KIWI_HASH = SlotHash(algorithm="crc16-arc", version=1, hashtag_rule_version=0, slot_count=65536)


def slot_hash_of(routing: Routing) -> SlotHash:
    if routing is not Routing.KIWI:
        raise Refusal(
            TopologyReason.ROUTING_UNSUPPORTED,
            expected="Kiwi routing",
            found=f"{routing} routing, which this release cannot serve",
            next_step="Use Kiwi routing.",
        )
    return KIWI_HASH


def _crc16_arc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = (crc >> 1) ^ (0xA001 if crc & 1 else 0)
    return crc


# A table of our own, because the compiled row loops cannot call a Python CRC library.
CRC16_ARC_TABLE = tuple(_crc16_arc_of_byte(byte) for byte in range(256))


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
