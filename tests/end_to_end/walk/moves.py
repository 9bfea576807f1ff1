"""What a user, a GitOps tool or bad luck does to a store.

A move draws only from the dice that it is given, so what it finds changes no later move.
"""

import json
from uuid import UUID

from kiwi_sandbox.processes import wait_for
from tests.end_to_end.walk.checks import CHILDREN, eventually, layout_of, topology_of
from tests.end_to_end.walk.model import BAD_PASSWORD, BAD_SETTING, BAD_WINDOW, Topology
from tests.support.anchors import operator_away

COUNTS = (1, 2, 3, 4, 5)
NEVER_HAD = 9
SPANS = ({"first": 0}, {"first": 1, "last": 99}, {"first": 5000, "last": 9000}, {"first": 16383})

DECK = []


def move(function, copies=1):
    DECK.extend([function] * copies)
    return function


def frequent(function):
    return move(function, 3)


def _ask(walk, dice, **reshard):
    terms = dice.choice(({}, {}, {"rateLimit": "256Ki"}, {"approval": "Manual"}))
    walk.apply(reshard=reshard | terms)


def _heading(walk):
    return walk.model.target or walk.model.stated


@frequent
def change_count(walk, dice):
    count = dice.choice(COUNTS)
    _ask(walk, dice, **Topology(count, _heading(walk).routing).as_fields())


@move
def change_routing(walk, dice):
    other = "Redis" if _heading(walk).routing == "Kiwi" else "Kiwi"
    _ask(walk, dice, routing=other, **dice.choice(({}, {"dbInstanceNum": 2})))
    if dice.random() < 0.8:
        approve(walk, dice)


@frequent
def place_slots(walk, dice):
    count = dice.choice((_heading(walk).count, dice.choice(COUNTS)))
    slots = [
        span | ({"instance": dice.randrange(60) % count} if dice.random() < 0.75 else {})
        for span in dice.sample(SPANS, dice.randint(1, 3))
    ]
    _ask(walk, dice, dbInstanceNum=count, routing="Redis", slots=slots)
    if dice.random() < 0.5:
        approve(walk, dice)


@move
def place_slots_wrongly(walk, dice):
    routing, slots = dice.choice(
        (
            ("Kiwi", [{"first": 7, "instance": 0}]),
            ("Kiwi", [{"first": 7}]),
            ("Redis", [{"first": 7, "instance": NEVER_HAD}]),
            ("Redis", [{"first": 0, "last": 9, "instance": 0}, {"first": 9, "instance": 0}]),
            ("Redis", [{"first": 200, "last": 209}, {"first": 209}]),
        )
    )
    walk.apply(reshard={"dbInstanceNum": _heading(walk).count, "routing": routing, "slots": slots})


@move
def misspell_time_zone(walk, dice):
    walk.apply(reshard={"dbInstanceNum": dice.choice(COUNTS), "switchWindow": BAD_WINDOW})


@move
def approve(walk, dice):
    status = walk.rest()
    if plan := status.get("reshard", {}).get("plan"):
        walk.model.is_approved = True
        walk.apply(reshard=walk.model.spec["reshard"] | {"approvedPlan": plan["digest"]})


@move
def approve_another_plan(walk, dice):
    reshard = {"dbInstanceNum": dice.choice(COUNTS), "approval": "Manual"}
    walk.model.is_approved = False
    walk.apply(reshard=reshard | {"approvedPlan": "0123456789abcdef"})


@frequent
def revert(walk, dice):
    walk.apply(reshard=dice.choice((None, None, walk.model.stated.as_fields())))


@move
def fold(walk, dice):
    """The API server may refuse it: the status can be behind the disk, or lost."""
    fields = layout_of(walk.checks.on_disk()).topology.as_fields()
    if (refusal := walk.attempt(reshard=None, **fields)) is not None:
        assert "status.manifest" in refusal


@move
def make_a_refused_edit(walk, dice):
    edit, named = dice.choice(
        (
            ({"dbInstanceNum": NEVER_HAD + 1}, "spec.reshard"),
            ({"storage": {"size": "1Mi"}}, "only grows"),
            ({"config": {"raft-addr": "a"}}, "raft-addr"),
            ({"reshard": {"dbInstanceNum": 0}}, "reshard.dbInstanceNum"),
            ({"reshard": {"dbInstances": 4, "routing": "Kiwi"}}, "dbInstances"),
            ({"reshard": {"slots": [{"first": 9, "last": 8}]}}, "last is below first"),
        )
    )
    assert named in (walk.attempt(**edit) or "it was accepted")


@move
def change_config(walk, dice):
    walk.apply(config=dice.choice((None, {"vector-max-k": dice.randrange(100, 900)})))


@move
def break_config(walk, dice):
    walk.apply(config=BAD_SETTING)


@move
def change_password(walk, dice):
    walk.set_password(f"p@ss:{dice.getrandbits(32)}")
    walk.apply(auth={"passwordSecretRef": {"name": "mine"}} if dice.random() < 0.8 else None)


@move
def break_password(walk, dice):
    walk.set_password(dice.choice((BAD_PASSWORD, None)))
    walk.apply(auth={"passwordSecretRef": {"name": "mine"}})


@move
def change_image(walk, dice):
    walk.apply(image=f"kiwi:{dice.getrandbits(16)}")


@move
def grow(walk, dice):
    size = int(walk.model.spec["storage"]["size"].removesuffix("Gi"))
    walk.apply(storage={"size": f"{size + 1}Gi"})


@move
def pause(walk, dice):
    walk.apply(paused=None if walk.model.spec.get("paused") else True)


@move
def stop(walk, dice):
    walk.model.may_be_down = True
    walk.apply(stopped=None if walk.model.spec.get("stopped") else True)


def _delete(walk, *arguments):
    walk.store.kubectl("delete", *arguments, "--ignore-not-found", "--wait=false")


def _expect_an_outage(walk):
    walk.model.may_replace_pod = walk.model.may_be_down = True


@frequent
def delete_pod(walk, dice):
    _expect_an_outage(walk)
    _delete(walk, "pod/orders-0", *dice.choice(((), ("--grace-period=0", "--force"))))


@frequent
def delete_children(walk, dice):
    children = dice.sample(CHILDREN, dice.choice((1, 1, 3)))
    walk.say(*("/".join(child) for child in children))
    walk.model.may_be_down = True
    walk.model.may_replace_pod |= ("statefulsets", "orders") in children
    _delete(walk, *("/".join(child) for child in children))


@move
def delete_claim_and_bind_its_volume_again(walk, dice):
    walk.rest()
    _expect_an_outage(walk)
    store = walk.store
    claim = store.look("persistentvolumeclaims", "orders-data")
    patch_volume = "patch", "pv", claim["spec"]["volumeName"], "--type=merge", "-p"
    store.kubectl(*patch_volume, '{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}')
    _delete(walk, "pvc/orders-data", "pod/orders-0")
    store.await_stalled("ClaimLost")
    store.kubectl(*patch_volume, '{"spec": {"claimRef": null}}')
    claim["metadata"] = {field: claim["metadata"][field] for field in ("name", "labels")}
    claim["spec"]["resources"]["requests"] = claim["status"]["capacity"]  # or it would never bind
    store.kubectl("create", "-f", "-", stdin=json.dumps(claim))


@move
def delete_and_apply_again(walk, dice):
    cascade = dice.choice(("background", "foreground", "orphan"))
    walk.say(cascade)
    walk.apply(deletionProtection=False)
    _expect_an_outage(walk)
    _delete(walk, "kiwistore/orders", f"--cascade={cascade}")
    wait_for("the store to go", lambda: not walk.store.look("kiwistores", "orders"))
    walk.apply(deletionProtection=None)


@move
def force_an_edit_on_a_protected_store(walk, dice):
    edited = walk.store.text(**walk.model.spec | {"dbInstanceNum": NEVER_HAD + 1})
    command = dice.choice(("apply", "replace")), "--force", "-f", "-"
    assert "deletionProtection" in walk.store.kubectl.attempt(*command, stdin=edited).stderr


@move
def force_an_edit_and_correct_it(walk, dice):
    walk.mend()
    walk.apply(deletionProtection=False)
    _expect_an_outage(walk)
    spec = walk.changed(dbInstanceNum=NEVER_HAD + 1, reshard=None, deletionProtection=None)
    walk.store.kubectl("apply", "--force", "-f", "-", stdin=walk.store.text(**spec))
    walk.model.accept(spec)

    def refused_topology():
        status = walk.checks.status()
        assert (status.get("phase"), status["Ready"][0]) == ("Refused", "False"), status["Stalled"]
        assert topology_of(status.get("manifest")) == layout_of(walk.checks.on_disk()).topology
        return topology_of(status["manifest"])

    walk.apply(**eventually(refused_topology).as_fields())


@move
def lose_status(walk, dice):
    walk.store.patch_status(None)


@move
def forge_status(walk, dice):
    manifest = {"dbInstanceNum": NEVER_HAD, "routing": dice.choice(("Kiwi", "Redis"))}
    identity = dice.choice((None, str(UUID(int=dice.getrandbits(128)))))
    phase = dice.choice(("Stable", "Refused", "Switching"))
    walk.store.patch_status({"manifest": manifest, "storeId": identity, "phase": phase})


@frequent
def kill_operator(walk, dice):
    with operator_away(walk.store.running):
        if dice.random() < 0.5:
            walk.make(dice.choice(UNATTENDED), dice)


UNATTENDED = (change_count, revert, change_image, delete_pod, delete_children, lose_status)
