import signal
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from tests.support.routing import RoutedStore, Wire, even_map, until


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    with RoutedStore(tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture
def store(running):
    """Three empty instances with even shares, no password and the default limits."""
    running.slot_map = even_map(3)
    running.route(release=True)
    with Wire(running.address) as wire:
        assert wire.ask("FLUSHALL") == b"+OK\r\n"
    until(lambda: running.control.status().clients == 0)
    return running


@pytest.fixture
def connect(store):
    with ExitStack() as stack:
        yield lambda address=store.address: stack.enter_context(Wire(address))


@pytest.fixture
def wire(connect):
    return connect()


@pytest.fixture
def settled(store):
    """Waits until the router's status has these values."""

    def wait(**wanted):
        until(lambda: store.control.status().model_dump(include=set(wanted)) == wanted)

    return wait


@pytest.fixture
def frozen(store):
    """What is sent to a frozen engine stays in flight."""

    @contextmanager
    def freeze(instance):
        process = store.servers[instance].process
        process.send_signal(signal.SIGSTOP)
        try:
            until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    return freeze
