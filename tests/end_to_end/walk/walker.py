"""Deals moves from a shuffled deck, a few at a time, and has the store come to rest in between."""

import random
import time

from tests.end_to_end.walk.checks import PROBE, Checks, layout_of
from tests.end_to_end.walk.model import Layout, Model, Topology
from tests.end_to_end.walk.moves import DECK
from tests.support.anchors import FollowingWorkload

PHASES = ("Preparing", "Copying", "CatchingUp", "Switching", "Cleaning")
PHASE_PATIENCE_SECONDS = 20


def deal(seed, count):
    """Each move, the seed of its dice, the phase that it waits for, and whether rest follows."""
    dice, moves = random.Random(seed), []
    while len(moves) < count:
        moves += dice.sample(DECK, len(DECK))
    return [
        (move, dice.getrandbits(32), dice.choice(PHASES), dice.random() < 0.25)
        for move in moves[:count]
    ]


class Walk:
    def __init__(self, store, routing):
        self.store = store
        self._began = time.monotonic()
        first = Topology(3, routing)
        spec = {"image": "kiwi:1", "storage": {"size": "1Gi"}} | first.as_fields()
        self.model = Model(spec, possible={Layout(first)})
        store.apply(**spec)
        store.wait_until_ready()
        with store.client() as client:
            client.ask("VADD", PROBE, "VALUES", 2, 1, 2, "element", "NOQUANT")
        self.checks = Checks(store, self.model)

    def take(self, steps):
        """Ends with a store that serves, and that has every acknowledged write."""
        existing = self.store.read()
        with FollowingWorkload(
            self.store, seed=1, writers=2, existing=existing, pause_seconds=0.05
        ) as load:
            load.wait_for_writes(40)
            for move, seed, phase, rests in steps:
                self._await_phase(phase)
                self.make(move, random.Random(seed))
                if rests:
                    self.rest()
                    load.wait_for_writes(5)
            self.rest()
            load.wait_for_writes(20)
        assert load.differences(self.store.read()) == []
        self.say(f"{load.acknowledged} acknowledged writes are there")

    def settle(self):
        self.apply(reshard=None)
        self.rest()
        self.apply(**layout_of(self.checks.on_disk()).topology.as_fields())
        assert self.rest()["Reconciling"] == ("False", "Settled")

    def make(self, move, dice):
        state = self.checks.on_disk()
        self.say(f"{move.__name__}, on {layout_of(state)}, in {state.phase}")
        move(self, dice)

    def say(self, *words):
        print(f"{time.monotonic() - self._began:6.1f}", *words, flush=True)

    def changed(self, **fields):
        """The spec, without the fields that are given as None."""
        spec = self.model.spec | fields
        return {name: value for name, value in spec.items() if value is not None}

    def attempt(self, **fields):
        """Returns the API server's refusal, if there is one."""
        spec = self.changed(**fields)
        self.say("   ", fields)
        result = self.store.kubectl.attempt("apply", "-f", "-", stdin=self.store.text(**spec))
        if result.returncode != 0:
            return result.stderr
        self.model.accept(spec)
        return None

    def apply(self, **fields):
        refusal = self.attempt(**fields)
        assert refusal is None, refusal

    def set_password(self, password):
        self.model.users_password = password
        if password is None:
            self.store.kubectl("delete", "secret/mine", "--ignore-not-found")
        else:
            self.store.put_secret("mine", {"password": f"{password}\n"})

    def mend(self):
        """Takes a pause, each fault and a stop out of the spec, once each has had its effect."""
        if self.model.spec.get("paused"):
            self.checks.await_verdict()
            self.apply(paused=None)
        if faults := self.model.faults:
            self.checks.await_verdict()
            if faults & {"PasswordInvalid", "PasswordNotFound"}:
                self.set_password("mended")
            if faults & {"SpecInvalid", "SlotChoiceInvalid"}:
                self.apply(reshard=None)
            if "SettingInvalid" in faults:
                self.apply(config=None)
        if self.model.spec.get("stopped"):
            self.checks.await_stop()
            self.apply(stopped=None)

    def rest(self):
        self.mend()
        status = self.checks.await_rest()
        self.say(f"at rest: {status['Reconciling'][1]}")
        return status

    def _await_phase(self, phase):
        """If a reshard is due. It only aims the next move, so it may give up."""
        model, deadline = self.model, time.monotonic() + PHASE_PATIENCE_SECONDS
        while time.monotonic() < deadline and not (model.faults or model.spec.get("paused")):
            state = self.checks.on_disk()
            layout = layout_of(state)
            is_over = state.reshard is None and model.wanted_from(layout) == layout
            if is_over or model.must_wait(layout) or state.phase in PHASES[PHASES.index(phase) :]:
                return
            time.sleep(0.02)
