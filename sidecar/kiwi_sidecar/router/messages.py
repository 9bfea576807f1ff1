"""What passes over the control socket: one order and one answer, each a line of JSON."""

from typing import Annotated, Literal, Self

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from kiwi_model.access.tls import Certificate
from kiwi_model.refusal import Finding
from kiwi_model.topology.hashing import REDIS_SLOTS

_MIB = 1 << 20
# The upper ends of the buckets that commands are counted in. A last bucket takes the rest.
LATENCY_BOUNDS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class _Message(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        hide_input_in_errors=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )


class Engine(_Message):
    """One start of an engine, on 127.0.0.1.

    The password must be new at each start. It keeps a stale table from reaching a newer engine,
    and tells the router that the engine's SCAN cursors are void.
    """

    port: Annotated[int, Field(gt=0, lt=65536)]
    password: Annotated[str, Field(min_length=1, repr=False)]


class Limits(_Message):
    clients: Annotated[int, Field(gt=0)] = 10_000
    request_bytes: Annotated[int, Field(gt=0)] = 80 * _MIB  # a value of 64 MiB, and more
    reply_bytes: Annotated[int, Field(gt=0)] = 80 * _MIB
    buffered_bytes: Annotated[int, Field(gt=0)] = 256 * _MIB  # of all clients together
    wait_seconds: PositiveFloat = 30
    hold_seconds: PositiveFloat = 25  # so that what it kept back is still waiting
    reply_seconds: PositiveFloat = 60  # Kiwi gives up by itself after 30, unless it hangs
    abandoned_seconds: PositiveFloat = 30  # with no engine and no order; then the router stops
    # Kiwi serves 1,000. Probes need some, and a former table may still be owed replies on as many.
    engine_connections: Annotated[int, Field(gt=0, le=900)] = 480


class Table(_Message):
    """All that the router knows of a store.

    `slot_map[slot]` is an index into `engines`, where None is an engine that is down. Under Kiwi
    routing there is one engine, which has every slot. Clients must give `password`, unless it is
    None, or one of `other_passwords` before its end. With a `certificate` they need TLS. The router
    only reports `epoch`: the last table wins.
    """

    epoch: NonNegativeInt
    slot_map: Annotated[bytes, Field(min_length=REDIS_SLOTS, max_length=REDIS_SLOTS, repr=False)]
    engines: Annotated[tuple[Engine | None, ...], Field(max_length=256)]
    password: Annotated[str | None, Field(min_length=1, repr=False)]
    other_passwords: dict[str, AwareDatetime | None] = Field(default={}, repr=False)
    certificate: Certificate | None = None
    disabled_commands: tuple[str, ...] = ()  # in any letter case
    latency_cpu: Annotated[float, Field(ge=0)] = 0  # the cores that topping up batches may take
    limits: Limits = Field(default_factory=Limits)

    @model_validator(mode="after")
    def _check_owners(self) -> Self:
        if max(self.slot_map) >= len(self.engines):
            raise ValueError(f"a slot belongs to instance {max(self.slot_map)}, which is not given")
        ports = [engine.port for engine in self.engines if engine]
        if len(set(ports)) < len(ports):
            raise ValueError("two instances have one port")
        return self


class Measurements(_Message):
    """What only the sidecar can see, for INFO, DBSIZE and the admission of writes."""

    routing: str = ""
    db_instance_num: NonNegativeInt = 0
    keys_in_tables: NonNegativeInt = 0  # an estimate, which leaves out what is only in the WALs
    memory_bytes: NonNegativeInt = 0  # resident, of all engines together
    disk_bytes: NonNegativeInt = 0
    is_disk_full: bool = False


class _Report(_Message):
    """With a moving image tag, the router's container can be of a later release than its reader."""

    model_config = ConfigDict(extra="ignore")


class CommandStatistics(_Report):
    """Since the router's start. A call lasts from its arrival until its reply is ready."""

    errors: int
    seconds: float
    calls_by_latency: tuple[int, ...]  # not cumulative; one longer than `LATENCY_BOUNDS_SECONDS`


class Status(_Report):
    pid: int  # as the router itself sees it
    cpu_seconds: float
    memory_bytes: int  # resident
    bind: str
    port: int
    epoch: int | None  # None until a table is in force, and so until the port is open
    held: tuple[int, ...]
    down: tuple[int, ...]  # given as None, or found to refuse connections
    clients: int
    engine_connections: tuple[int, ...]  # by instance
    requests: int = 0  # since the start, of those that need an engine
    requests_waiting: int
    requests_in_flight: int  # commands that engines have yet to answer
    requests_turned_away: int  # since the start, by the limits on waiting
    commands: dict[str, CommandStatistics] = {}  # by lower-case name; only `statistics` gives them


class Order(_Message):
    action: Literal[
        "route", "hold", "release", "status", "statistics", "measure", "connect", "stop"
    ]
    table: Table | None = None
    measurements: Measurements | None = None
    release: bool = False
    instances: tuple[NonNegativeInt, ...] = ()
    timeout_seconds: float = 0


class Answer(_Report):
    outcome: Status | Finding
