"""A shard's record, the messages between its members, and what a member asks its caller to do."""

from typing import NamedTuple

from kiwi_model.replication.history import History, Position


class Boot(NamedTuple):
    """One start of a member. After a restart it may have lost writes, so it is somebody else."""

    name: str
    id: str


class Roles(NamedTuple):
    history: History
    primary: Boot
    in_sync: frozenset[Boot]  # with the primary
    floor: Position  # all of them had this much, so a volume with less has gone back in time


class Record(NamedTuple):
    """A consistent read, not one from a cache.

    The caller sees to it that versions grow across a deletion and a move to another cluster. It
    gives no roles for a record that was restored from a backup, since those may be out of date.
    """

    version: int
    roles: Roles | None  # None in one that has just been made


class Heartbeat(NamedTuple):
    term: int
    sent_at: float  # by the primary's clock


class Ack(NamedTuple):
    """What a standby has. It also promises not to replace the primary for some time."""

    sender: Boot
    heartbeat: Heartbeat  # the latest that it has received
    position: Position
    version: int  # of the latest record that it has read


class Offer(NamedTuple):
    """The copy of a member that hears no primary, and cannot replace it on its own.

    Either this version of the record has it outside the set, or it has no roles.
    """

    name: str
    version: int
    history: History
    position: Position


Message = Heartbeat | Ack | Offer


class Send(NamedTuple):
    """It may be lost, late or repeated."""

    to: str
    message: Message


class Propose(NamedTuple):
    """Sync the data files, then write the record if it still has this version.

    No answer is needed. The write may land at any time until a later version has been read.
    """

    version: int
    roles: Roles


class Create(NamedTuple):
    """Make a record with no roles, unless there is one. That does no harm if it lands late."""


class Adopt(NamedTuple):
    """With the engine stopped, set aside what is past `position`. Then store `history` durably."""

    history: History
    position: Position


Effect = Send | Propose | Create | Adopt
