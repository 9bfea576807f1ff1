"""What the tests ask of a store."""

from contextlib import closing

from kiwi_sandbox.readback import Client


def spec_of(store):
    return store.kubectl.get("kiwistore", store.name)["spec"]


def generation_of(store):
    return store.kubectl.get("kiwistore", store.name)["metadata"]["generation"]


def ask(store, *command):
    with closing(Client(store.address(), password=store.password())) as client:
        return client.ask(*command)


def await_settled(store):
    return store.wait_until(
        "to settle",
        lambda status: (
            status.reshard is None
            and [one.type for one in status.conditions if one.holds] == ["Ready"]
        ),
    )


def await_waiting(store):
    return store.wait_until("to wait", lambda status: status.reshard and status.reshard.waiting_for)
