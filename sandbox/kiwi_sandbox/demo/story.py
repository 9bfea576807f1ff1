"""The demo's steps. Each checks what it shows, and refuses if the store does something else.

Its clients keep writing, and remember what the store acknowledged. Each key has one writer, and no
command is sent twice. So what the store must hold in the end is known exactly, and a single failed
request or dropped connection ends the demo.
"""

import contextlib
import itertools
import shlex
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import redis
import yaml
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from kiwi_model.refusal import Refusal
from kiwi_model.state import Phase, Result
from kiwi_operator.resource.status import ConditionType, Status
from kiwi_sandbox.demo import sample
from kiwi_sandbox.readback import Address, Client, Entry, differences, read_server
from kiwi_sandbox.reasons import Reason
from kiwi_sandbox.sandbox import Store, data_directory, is_ready, sandbox
from kiwi_sandbox.screen import busy, console, download_tools, heading, say, show_command

CLAIM = "orders-volume"
TARGET_INSTANCES = 4
RATE_LIMIT = "1Mi"
PROBLEMS_SHOWN = 10
CLIENTS = 4
PAUSE_SECONDS = 0.01


class Writer:
    def __init__(self, name: str, client: Client) -> None:
        self.expected: dict[str, Entry] = {}
        self.acknowledged = 0
        self.longest_wait_seconds = 0.0
        self._name = name
        self._client = client

    def run(self, finish: threading.Event) -> None:
        with contextlib.closing(self._client):
            for number in itertools.count():
                self._write_round(str(number))
                if finish.is_set():
                    return

    def _write_round(self, number: str) -> None:
        """A new key, an overwritten one, and a new field in a growing hash."""
        for key in (f"{self._name}:order:{number}", f"{self._name}:latest"):
            self._write("SET", key, number)
            self.expected[key] = _entry(key, "string", number)
        key = f"{self._name}:index"
        self._write("HSET", key, number, number)
        self.expected.setdefault(key, _entry(key, "hash", {}))["value"][number] = number

    def _write(self, *command: str) -> None:
        started = time.monotonic()
        self._client.ask(*command)
        self.longest_wait_seconds = max(self.longest_wait_seconds, time.monotonic() - started)
        self.acknowledged += 1
        time.sleep(PAUSE_SECONDS)


def _entry(key: str, kind: str, value: object) -> Entry:
    return {"key": key, "type": kind, "expire_at": None, "value": value}


@contextlib.contextmanager
def writing(address: Address, password: str) -> Iterator[list[Writer]]:
    """Raises `redis.RedisError` at the end if any request has failed."""
    writers = [Writer(f"demo:{n}", Client(address, password=password)) for n in range(CLIENTS)]
    finish = threading.Event()
    with ThreadPoolExecutor(CLIENTS) as pool:
        try:
            runs = [pool.submit(writer.run, finish) for writer in writers]
            yield writers
            finish.set()
            for run in runs:
                run.result()
        finally:
            finish.set()


class ReshardProgress(Progress):
    def __init__(self, writers: Sequence[Writer]) -> None:
        super().__init__(
            TextColumn("   {task.description:<10}"),
            BarColumn(bar_width=24),
            TaskProgressColumn(),
            TextColumn("{task.fields[figures]}", style="dim"),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._writers = writers
        self._task = self.add_task("", total=100, figures="")
        self._stage = ("", "")

    def show(self, status: Status) -> None:
        if status.reshard is None or status.phase is None:
            return
        writes = sum(writer.acknowledged for writer in self._writers)
        figures = f"{status.reshard.rows_copied:,} rows copied, {writes:,} writes"
        if status.reshard.step not in ("", status.phase.lower()):
            figures += f"; {status.reshard.step}"
        self.update(
            self._task, description=status.phase, completed=status.reshard.percent, figures=figures
        )
        if self._stage != (stage := (status.phase, status.reshard.step)):
            self._stage = stage
            say(f"{status.phase:<10} {status.reshard.percent:>3}%  {figures}")


def run_demo(directory: Path) -> None:
    started = time.monotonic()
    heading("1. Start a local cluster")
    download_tools()
    with sandbox(directory) as running:
        say("A real etcd, API server and controller manager, and the operator, are up.")
        say(f"Engine: {running.engine.description}.")
        store = Store(running, "orders")
        claim = store.create_claim(CLAIM)
        expected = sample.unpack_sample(claim)
        apply_store(store, expected)
        refuse_an_edit(store)
        refuse_a_damaged_volume(store, claim)
        try:
            written = reshard_under_writes(store)
            read_every_key(store, expected, written)
        except redis.RedisError as error:
            raise failure("the store to answer its clients", repr(error)) from error
    heading(f"Done in {time.monotonic() - started:.0f} s, with {running.engine.description}.")
    say("The cluster is stopped. For one to play with, run: kiwi-sandbox up DIR")


def apply_store(store: Store, expected: list[Entry]) -> None:
    heading("2. Apply a store that adopts existing data")
    say(
        f"The claim {CLAIM} holds {len(live(expected)):,} keys that real Kiwi wrote "
        f"with {sample.INSTANCES} instances."
    )
    manifest = store.manifest(
        dbInstanceNum=sample.INSTANCES,
        storage={"existingClaim": CLAIM},
        bootstrap={"adopt": {"path": sample.DATA_PATH}},
    )
    text = yaml.safe_dump(manifest, sort_keys=False)
    show_command("kubectl apply -f -")
    say(text, "dim")
    say(store.kubectl("apply", "-f", "-", stdin=text))
    with busy("adopting the data"):
        status = store.wait_until("to start", lambda status: is_ready(status) or stall(status))
    if not is_ready(status):
        raise failure("the store to start", stall(status))
    kubectl(store, "get", "kiwistores")


def refuse_an_edit(store: Store) -> None:
    heading("3. Try to edit the instance count")
    say("Kiwi finds a key by its hash modulo this count: the edit would hide most.")
    command = store.edit_command(dbInstanceNum=TARGET_INSTANCES)
    show_command(shlex.join(["kubectl", *command]))
    result = store.kubectl.attempt(*command)
    if result.returncode == 0 or "spec.reshard" not in result.stderr:
        raise failure("the edit to be refused", (result.stdout + result.stderr).strip())
    say(result.stderr, "yellow")


def refuse_a_damaged_volume(store: Store, claim: Path) -> None:
    heading("4. Damage the volume")
    say("Stop the engine, take an instance's directory away, and start again.")
    kubectl(store, *store.edit_command(stopped=True))
    with busy("stopping the engine"):
        store.wait_until("to stop", lambda status: not is_ready(status))
    instance, aside = data_directory(claim) / "1", claim.with_name("set-aside")
    show_command(f"mv CLAIM/{instance.relative_to(claim)} /elsewhere")
    instance.rename(aside)
    kubectl(store, *store.edit_command(stopped=False))
    with busy("checking the volume"):
        status = store.wait_until("to be refused", lambda status: status.phase is Phase.REFUSED)
    kubectl(store, "get", "kiwistores")
    say(stall(status), "yellow")
    say("No engine starts on such a volume. Put the directory back, and one does.")
    show_command(f"mv /elsewhere CLAIM/{instance.relative_to(claim)}")
    aside.rename(instance)
    with busy("checking the volume again"):
        store.wait_until_ready()
    kubectl(store, "get", "kiwistores")


def reshard_under_writes(store: Store) -> list[Entry]:
    heading(f"5. Reshard to {TARGET_INSTANCES} instances while {CLIENTS} clients write")
    say("The rate limit is there to make so small a copy slow enough to watch.")
    with writing(store.address(), store.password()) as writers:
        reshard = {"dbInstanceNum": TARGET_INSTANCES, "rateLimit": RATE_LIMIT}
        kubectl(store, *store.edit_command(reshard=reshard))
        with ReshardProgress(writers) as progress:

            def has_ended(status: Status) -> bool:
                progress.show(status)
                return status.last_reshard is not None and status.reshard is None

            outcome = store.wait_until("to end its reshard", has_ended).last_reshard
        if outcome is None or outcome.result is not Result.FINISHED:
            raise failure("the reshard to finish", str(outcome))
        manifest = store.wait_until_ready().manifest
        if manifest is None or manifest.db_instance_num != TARGET_INSTANCES:
            raise failure(f"{TARGET_INSTANCES} instances on the volume", str(manifest))
    kubectl(store, "get", "kiwistores")
    say(
        f"{sum(writer.acknowledged for writer in writers):,} writes were acknowledged. "
        "None failed. "
        f"The slowest took {max(writer.longest_wait_seconds for writer in writers):.2f} s."
    )
    return [entry for writer in writers for entry in writer.expected.values()]


def read_every_key(store: Store, expected: list[Entry], written: list[Entry]) -> None:
    heading("6. Read every key back")
    with busy("reading"):
        found = read_server(store.address(), password=store.password())
    if problems := differences(expected + written, found):
        for problem in problems[:PROBLEMS_SHOWN]:
            say(problem, "red")
        raise failure("every key to be right", f"{len(problems):,} wrong")
    types = Counter(entry["type"] for entry in live(expected)).most_common()
    say(f"{len(live(expected)):,} adopted keys: {', '.join(f'{n:,} {kind}' for kind, n in types)}.")
    say(f"{len(expected) - len(live(expected)):,} deleted or expired keys are still absent.")
    say(f"{len(written):,} keys hold every write that was acknowledged during the reshard.")
    say(f"All {len(found):,} keys are right.", "bold green")


def kubectl(store: Store, *arguments: str) -> None:
    show_command(shlex.join(["kubectl", *arguments]))
    say(store.kubectl(*arguments))


def stall(status: Status) -> str:
    stalled = status.condition(ConditionType.STALLED)
    return f"{stalled.reason}: {stalled.message}" if stalled and stalled.holds else ""


def live(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry["type"] != "none"]


def failure(expected: str, found: str) -> Refusal:
    next_step = "Read the files in the demo's logs directory."
    found = found.rstrip(".")
    return Refusal(Reason.DEMO_FAILED, expected=expected, found=found, next_step=next_step)
