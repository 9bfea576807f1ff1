"""Random operations, applied both to a value and to a plain reference."""

import random
from dataclasses import dataclass, field, replace

from kiwi_metadata import NoPersistence, SyncPersistence
from tests.metadata.policies import opened

NOTHING = (0, None)
SIZES = [{"size": 10}, {"size": 700}, {"size": 5000}, {"max_size": 9000}, {"max_size": 9000}]


@dataclass
class Reference:
    """What the manual promises, with no files. A version is a number and a payload."""

    has_meta: bool
    size: int | None = None
    is_sync: bool = False
    current: tuple = NOTHING
    abort_to: tuple = NOTHING
    durable: tuple = NOTHING
    committed: int = 0
    prepared: int | None = None
    opaque: bytes = b""
    registered: bytes | None = None

    def write(self, payload):
        self._remember(payload)
        if self.is_sync:
            self.persist()

    def _remember(self, payload):
        if self.size:
            payload = (payload + bytes(self.size))[: self.size]
        self.current = (self.current[0] + 1, payload)

    def persist(self):
        if self.prepared is None:
            self.abort_to = self.current
            if self.current[1] != self.durable[1]:
                self.durable = self.current
                self._take_opaque()

    def prepare(self, sequence, payload=None):
        if payload is not None:
            self.persist()
            self._remember(payload)
        self.prepared = sequence

    def confirm_committed(self, sequence):
        self.committed, self.prepared = sequence, None
        self.persist()
        self._take_opaque()

    def abort(self, sequence):
        self.current, self.prepared, self.registered = self.abort_to, None, None

    def set_opaque(self, opaque):
        self.registered = opaque

    def reclaim(self):
        """Changes nothing that a user can see."""

    def _take_opaque(self):
        if self.registered is not None:
            self.opaque, self.registered = self.registered, None

    @property
    def on_restart(self):
        return self.durable, self.committed if self.has_meta else 0, self.opaque


def observe(value):
    version = (value.version, value.read()) if value.version else NOTHING
    return version, value.last_committed, value.opaque


@dataclass
class Run:
    """Subclasses add faults around `apply`."""

    medium: object
    policy: str
    seed: int
    log: list = field(default_factory=list)

    def __post_init__(self):
        self.rng = random.Random(self.seed)
        self.reference = Reference(has_meta=self.policy != "disabled")

    def run(self, steps):
        try:
            self.restart([self.reference.on_restart])
            for _ in range(steps):
                if self.rng.random() < 0.08:
                    self.value.close()
                    self.restart([self.reference.on_restart])
                else:
                    operation, *arguments = self.choose()
                    self.log.append(operation)
                    self.apply(operation, arguments)
                self.compare()
            self.value.close()
        except Exception as error:
            error.add_note(f"seed {self.seed}, {self.policy}, after {self.log[-12:]}")
            raise

    def choose(self):
        rng, reference = self.rng, self.reference
        if reference.prepared:
            endings = [(name, reference.prepared) for name in ("confirm_committed", "abort")]
            return rng.choice([*endings, *endings, ("reclaim",), ("persist",)])
        payload = rng.choice([b"", b"same", *[rng.randbytes(n) for n in (30, 470, 4054, 8000)]])
        sequence = reference.committed + rng.randint(1, 3)
        choices = [("write", payload)] * 4 + [("persist",), ("reclaim",)] * 2
        choices += [("prepare", sequence, payload)]
        choices += [("prepare", sequence)] if reference.current != NOTHING else []
        choices += [("set_opaque", rng.randbytes(5))] if reference.has_meta else []
        return rng.choice(choices)

    def apply(self, operation, arguments):
        getattr(self.reference, operation)(*arguments)
        getattr(self.value, operation)(*arguments)

    def restart(self, allowed):
        """Opens with new settings, and goes on from whichever allowed state is found."""
        self.log.append("restart")
        size, is_sync = self.rng.choice(SIZES), self.rng.random() < 0.5
        persistence = SyncPersistence() if is_sync else NoPersistence()
        keep = self.rng.randint(1, 4)
        self.value = opened(self.medium, self.policy, keep=keep, persistence=persistence, **size)
        found = version, committed, opaque = observe(self.value)
        assert found in allowed
        self.reference = replace(
            Reference(self.reference.has_meta, size.get("size"), is_sync),
            **dict.fromkeys(("current", "abort_to", "durable"), version),
            committed=committed,
            opaque=opaque,
        )

    def compare(self):
        reference = self.reference
        assert observe(self.value) == (reference.current, reference.committed, reference.opaque)
        assert self.value.last_prepared == (reference.prepared or reference.committed)
        assert self.value.history()[-1:] == [reference.durable][: reference.durable[0]]
        assert self.found_on(self.medium) == reference.on_restart

    def found_on(self, medium):
        with opened(medium, self.policy, read_only=True) as reader:
            return observe(reader)
