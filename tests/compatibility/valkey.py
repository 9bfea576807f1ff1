import subprocess
from contextlib import contextmanager

from tests.support.engines import HOST, free_port
from tests.support.routing import until, valkey
from tests.support.serving import is_listening


@contextmanager
def valkey_server(folder, *more_options):
    """Yields its address. Like a store, it has one database."""
    address = HOST, free_port()
    options = ["--bind", HOST, "--port", str(address[1]), "--save", "", "--databases", "1"]
    command = [valkey("valkey-server"), *options, *more_options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            until(lambda: is_listening(address))
            yield address
        finally:
            process.kill()
