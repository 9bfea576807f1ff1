"""The manifest and its slot map: which instance owns each key.

Under Redis routing a new map is even, has the fewest moves, and leaves chosen slots alone.
"""

import base64
import hashlib
import heapq
import zlib
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from typing import Self

from kiwi_model.reasons import TopologyReason
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import SlotRange
from kiwi_model.topology.hashing import SLOT_HASHES
from kiwi_model.topology.model import Frozen, InstanceCount, Routing, Topology

_RESTORE = "Restore the volume from a copy. The slot map is never recomputed."
UNOWNED = -1


class Manifest(Frozen):
    db_instance_num: InstanceCount
    slot_count: int
    slot_hash_algorithm: str
    slot_hash_version: int
    hashtag_rule_version: int
    slot_map_version: int
    slot_to_instance_checksum: str


class Placement(Frozen):
    routing: Routing
    manifest: Manifest
    # One byte for each slot, deflated, in base64. Read it through `slot_map`.
    packed_slot_map: str = ""
    pinned: tuple[SlotRange, ...] = ()  # slots that somebody placed, which plans leave alone

    @classmethod
    def generate(cls, topology: Topology, *, slot_map_version: int) -> Self:
        """A map is only ever computed for a new store, or for a plan."""
        count, slots = topology.db_instance_num, SLOT_HASHES[topology.routing].slot_count
        if topology.routing is Routing.REDIS:
            owners = rebalance([UNOWNED] * slots, count, {})
        else:
            owners = (bytes(range(count)) * (slots // count + 1))[:slots]
        return cls.of(topology, owners, slot_map_version=slot_map_version)

    @classmethod
    def of(
        cls,
        topology: Topology,
        owners: bytes,
        *,
        slot_map_version: int,
        pinned: tuple[SlotRange, ...] = (),
    ) -> Self:
        slot_hash = SLOT_HASHES[topology.routing]
        manifest = Manifest(
            db_instance_num=topology.db_instance_num,
            slot_count=slot_hash.slot_count,
            slot_hash_algorithm=slot_hash.algorithm,
            slot_hash_version=slot_hash.version,
            hashtag_rule_version=slot_hash.hashtag_rule_version,
            slot_map_version=slot_map_version,
            slot_to_instance_checksum=slot_map_checksum(owners),
        )
        return cls(
            routing=topology.routing, manifest=manifest, packed_slot_map=pack(owners), pinned=pinned
        )

    def owner_lookup(self) -> Callable[[bytes], int]:
        """Gives the instance of a user's key."""
        owners, slot_of = self.slot_map(), SLOT_HASHES[self.routing].slot_of
        return lambda key: owners[slot_of(key)]

    @property
    def topology(self) -> Topology:
        return Topology(db_instance_num=self.manifest.db_instance_num, routing=self.routing)

    def slot_map(self) -> bytes:
        """The owner of each slot. Refuses an unknown hash, and a map that is not whole."""
        self._check_hash()
        if not self.packed_slot_map:
            raise Refusal(
                TopologyReason.SLOT_MAP_MISSING,
                expected=f"a map of {self.manifest.slot_count} slots beside the manifest",
                found="none",
                next_step=_RESTORE,
            )
        owners = self._unpack()
        checksum = slot_map_checksum(owners)
        if checksum != self.manifest.slot_to_instance_checksum:
            raise Refusal(
                TopologyReason.SLOT_MAP_CHECKSUM_MISMATCH,
                expected=f"a slot map with checksum {self.manifest.slot_to_instance_checksum}",
                found=checksum,
                next_step=_RESTORE,
            )
        return owners

    def _check_hash(self) -> None:
        known, manifest = SLOT_HASHES[self.routing], self.manifest
        next_step = "Run the release that wrote this volume. Another hash would hide its keys."
        stored = (manifest.slot_hash_algorithm, manifest.slot_hash_version, manifest.slot_count)
        if stored != (known.algorithm, known.version, known.slot_count):
            raise Refusal(
                TopologyReason.HASH_MISMATCH,
                expected=f"{known.algorithm} version {known.version} over {known.slot_count} slots",
                found="{} version {} over {} slots".format(*stored),
                next_step=next_step,
            )
        if manifest.hashtag_rule_version != known.hashtag_rule_version:
            raise Refusal(
                TopologyReason.HASH_TAG_RULE_MISMATCH,
                expected=f"hash-tag rule version {known.hashtag_rule_version}",
                found=f"version {manifest.hashtag_rule_version}",
                next_step=next_step,
            )

    def _unpack(self) -> bytes:
        slots, count = self.manifest.slot_count, self.manifest.db_instance_num
        try:
            packed = base64.b64decode(self.packed_slot_map, validate=True)
            owners = zlib.decompressobj().decompress(packed, slots + 1)
        except (ValueError, zlib.error) as error:
            found = f"bytes that do not decode ({error})"
        else:
            strangers = owners.translate(None, delete=bytes(range(count)))
            if len(owners) == slots and not strangers:
                return owners
            found = f"{len(owners)} slots, {len(strangers)} of them given to no such instance"
        raise Refusal(
            TopologyReason.SLOT_MAP_CORRUPT,
            expected=f"a map of {slots} slots over {count} instances",
            found=found,
            next_step=_RESTORE,
        )


def pack(owners: bytes) -> str:
    return base64.b64encode(zlib.compress(owners)).decode()


def slot_map_checksum(owners: bytes) -> str:
    return f"sha256:{hashlib.sha256(owners).hexdigest()}"


def rebalance(owners: list[int], count: int, pins: Mapping[int, int]) -> bytes:
    """Spreads the slots over `count` instances. An owner that is not among them gives up all."""
    movable: list[list[int]] = [[] for _ in range(count)]
    loose: list[int] = []
    pinned = [0] * count
    for slot, owner in enumerate(owners):
        if slot in pins:
            pinned[pins[slot]] += 1
        else:
            (movable[owner] if 0 <= owner < count else loose).append(slot)
    quotas = _quotas(pinned, [len(slots) for slots in movable], len(owners) - len(pins))
    for slots, quota in zip(movable, quotas, strict=True):
        loose += slots[quota:]
    result = [pins.get(slot, owner) for slot, owner in enumerate(owners)]
    remaining = iter(sorted(loose))
    for instance, (slots, quota) in enumerate(zip(movable, quotas, strict=True)):
        for _ in range(quota - len(slots)):
            result[next(remaining)] = instance
    return bytes(result)


def _quotas(pinned: list[int], held: list[int], total: int) -> list[int]:
    """Deals each slot to the instance with the fewest, and on a tie to one that already has it."""
    quotas = [0] * len(pinned)
    queue = [(size, not held[instance], instance) for instance, size in enumerate(pinned)]
    heapq.heapify(queue)
    for _ in range(total):
        size, _, instance = queue[0]
        quotas[instance] += 1
        heapq.heapreplace(queue, (size + 1, quotas[instance] >= held[instance], instance))
    return quotas


def as_pins(ranges: Iterable[SlotRange]) -> dict[int, int]:
    """By slot. A later range overrides an earlier one, and one with no instance frees its slots."""
    chosen = {slot: one.instance for one in ranges for slot in range(one.first, one.last + 1)}
    return {slot: instance for slot, instance in chosen.items() if instance is not None}


def as_ranges(owners: Mapping[int, int]) -> tuple[SlotRange, ...]:
    runs = groupby(enumerate(sorted(owners)), lambda at: (at[1] - at[0], owners[at[1]]))
    spans = ((instance, [slot for _, slot in run]) for (_, instance), run in runs)
    return tuple(SlotRange(first=slots[0], last=slots[-1], instance=one) for one, slots in spans)
