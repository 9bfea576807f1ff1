"""The rows of the benchmark: what each compares, on which store, and what it must reach."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks import commands, router, sandboxed, traffic
from benchmarks.lab import Lab, Source
from benchmarks.results import Line, Section, Target
from benchmarks.shapes import SHAPES
from benchmarks.timing import Timing
from kiwi_model.topology.model import Routing

OURS = "kiwi-store"
# Kiwi's rows for these are so much larger than their contents that less fills 2.5 GB of tables.
_LIVE_BYTES = {"hashes": 1.3e9, "zsets": 0.45e9, "lists": 1.6e9, "mix": 0.8e9, "aside": 0.7e9}
LARGE = {shape: Source(shape, _LIVE_BYTES.get(shape, 2.5e9)) for shape in SHAPES}
SMALL = {shape: Source(shape, source.live_bytes / 10) for shape, source in LARGE.items()}
THOUSAND_KEYS = Source("strings-100", 1000 * SHAPES["strings-100"][0].logical_bytes, scales=False)
COUNTS = ((4, 8), (8, 4), (1, 16), (16, 1))


class Row(NamedTuple):
    name: str
    section: Section
    measure: Callable[[Lab], Iterator[Line]]


def _at_least(bound: float) -> Target:
    return Target(comparison=">=", bound=bound)


def _at_most(bound: float, unit: str = "x") -> Target:
    return Target(comparison="<=", bound=bound, unit=unit)


def _case(lab: Lab, source: Source) -> str:
    dataset = lab.dataset(source)
    return f"{source.shape}, {dataset.live_keys:,} keys, {dataset.live_bytes / 1e6:,.1f} MB"


def _line(
    lab: Lab, source: Source, note: str, figures: dict, value: float, target: Target | None
) -> Line:
    case = f"{note}: {_case(lab, source)}" if note else _case(lab, source)
    return Line(
        case=case, figures=figures, value=value, target=target, store_bytes=lab.size(source)
    )


def _race(
    lab: Lab, source: Source, timings: dict[str, Timing], bound: float, note: str = ""
) -> Line:
    """The first one's rate, over the best of the others'."""
    ours, *others = (timing.rate for timing in timings.values())
    return _line(lab, source, note, timings, ours / max(others), _at_least(bound))


def reshard(source: Source, lab: Lab) -> Iterator[Line]:
    yield _race(lab, source, {OURS: lab.reshard(source, 4, lab.cpus)} | lab.migrations(source), 2)


def copy(source: Source, lab: Lab) -> Iterator[Line]:
    yield _race(lab, source, {"the copy": lab.copy(source, lab.cpus)} | lab.migrations(source), 3)


def compaction(source: Source, lab: Lab) -> Iterator[Line]:
    timings = {"the copy": lab.copy(source, 1), "compaction": lab.compaction(source)}
    yield _race(lab, source, timings, 0.9)


def counts(like: Source, instances: int, to: int, lab: Lab) -> Iterator[Line]:
    source = like._replace(instances=instances)
    timings = {OURS: lab.reshard(source, to, lab.cpus)} | lab.migrations(like)
    yield _race(lab, source, timings, 2, f"{instances} to {to}")


def compressed(like: Source, lab: Lab) -> Iterator[Line]:
    source = like._replace(is_compressed=True)
    timings = {OURS: lab.reshard(source, 4, lab.cpus)} | lab.migrations(like)
    yield _race(lab, source, timings, 2, "LZ4 tables")


def spec_reshard(source: Source, lab: Lab) -> Iterator[Line]:
    typed, declared = lab.reshard(source, 4, lab.cpus), lab.spec_reshard(source, 4)
    yield Line(
        case=_case(lab, source),
        figures={"spec.reshard": declared, OURS: typed},
        value=declared.seconds - typed.seconds,
        target=_at_most(1, " s more"),
    )


def threads(source: Source, lab: Lab) -> Iterator[Line]:
    jobs = {"The copy": partial(lab.copy, source), "The command": partial(lab.reshard, source, 4)}
    for note, on in jobs.items():
        yield _race(lab, source, {"2 CPUs": on(2), "1 CPU": on(1)}, 1.7, note)


def catch_up(source: Source, loads: tuple[traffic.Load, ...], lab: Lab) -> Iterator[Line]:
    tried = {str(load): lab.catch_up(source, load) for load in loads}
    case = max(tried, key=lambda load: tried[load][0].rate)
    written, replayed = tried[case]
    figures = {"the replay": replayed, "Kiwi": written}
    yield Line(case=case, figures=figures, value=replayed.rate / written.rate, target=_at_least(5))


def redis_routing(like: Source, lab: Lab) -> Iterator[Line]:
    source = like._replace(routing=Routing.REDIS)
    ours = lab.reshard(source, 4, lab.cpus)
    for note, others, bound in (
        ("Time against Kiwi routing", {"Kiwi routing": lab.reshard(like, 4, lab.cpus)}, 0.5),
        ("Time against the faster peer", lab.migrations(like), 1),
    ):
        share = ours.seconds / min(other.seconds for other in others.values())
        yield _line(lab, source, note, {"Redis routing": ours} | others, share, _at_most(bound))


def growth(shape: str, lab: Lab) -> Iterator[Line]:
    small, large = lab.reshard(SMALL[shape], 4, lab.cpus), lab.reshard(LARGE[shape], 4, lab.cpus)
    times = {"all": large, "a tenth": small}
    yield _line(lab, LARGE[shape], "Time", times, large.seconds / small.seconds, _at_most(11))
    peaks = {name: f"{timing.peak_bytes >> 20} MiB" for name, timing in times.items()}
    more = large.peak_bytes / small.peak_bytes
    yield _line(lab, LARGE[shape], "Peak memory", peaks, more, _at_most(1.1))


def _under(case: str, timing: Timing, seconds: float) -> Line:
    target = Target(comparison="<", bound=seconds, unit=" s")
    return Line(case=case, figures={"time": timing}, value=timing.seconds, target=target)


def thousand_keys(lab: Lab) -> Iterator[Line]:
    yield _under("A reshard of 1,000 keys", lab.reshard(THOUSAND_KEYS, 4, lab.cpus), 1.5)


def start_up(lab: Lab) -> Iterator[Line]:
    yield _under("`kiwi-store --help`", commands.start_up(commands.KIWI_STORE, "--help"), 0.2)
    with lab.volume(THOUSAND_KEYS) as volume, commands.served(volume) as service:
        status = commands.start_up(commands.KIWI_STORE, "status", volume, env=service.env)
    yield _under("`kiwi-store status`", status, 0.3)


def plugin_start_up(lab: Lab) -> Iterator[Line]:
    with lab.volume(THOUSAND_KEYS) as volume:
        status = sandboxed.plugin_status(volume)
    yield _under("`kubectl kiwi status`", status, 0.7)


def against_copy(
    name: str, job: Callable, bound: float, source: Source, lab: Lab
) -> Iterator[Line]:
    timings = {name: lab.command(job, source), "the copy": lab.copy(source, lab.cpus)}
    yield _race(lab, source, timings, bound, f"`{name}`")


def dump(source: Source, lab: Lab) -> Iterator[Line]:
    timings = {"dump": lab.command(commands.dump, source), "SCAN and MGET": lab.scan(source)}
    yield _race(lab, source, timings, 10, "`dump`")


def under_writes(source: Source, lab: Lab) -> Iterator[Line]:
    seen, routing = lab.under_writes(source, 4), f"{source.routing} routing"
    waits = {
        "the pause": f"{seen.pause_seconds * 1000:.0f} ms",
        "Kiwi's own restart": f"{seen.restart_seconds * 1000:.0f} ms",
        "failed requests and lost connections": str(seen.failures),
    }
    yield _line(
        lab, source, f"Pause, {routing}", waits, seen.pause_seconds / seen.restart_seconds, None
    )
    costs = {
        "during": f"{seen.rate_during:,.0f}/s, p99 {seen.p99_during * 1000:.1f} ms",
        "before": f"{seen.rate_before:,.0f}/s, p99 {seen.p99_before * 1000:.1f} ms",
        "the reshard": f"{seen.reshard}, peak {seen.reshard.peak_bytes >> 20} MiB",
        "tables": f"from {seen.table_bytes_before >> 20} MiB to {seen.table_bytes_after >> 20}",
    }
    yield _line(lab, source, f"Writes, {routing}", costs, seen.rate_during / seen.rate_before, None)


def client_loads(load_names: list[str], lab: Lab) -> Iterator[Line]:
    seconds = max(0.1, router.SECONDS * lab.scale)
    tables = router.measure([*router.TARGETS], load_names, [*router.WORKLOADS], seconds)
    units = "Commands a second", "Milliseconds at random arrivals", "The router's peak memory"
    for unit, table in zip(units, tables, strict=True):
        for case in table.rows:
            ratio = table.ratio(case, router.DEFAULT)
            yield Line(case=f"{unit}: {case}", figures=table.texts(case), value=ratio)


def _of_store(source: Source, name: str, *, is_large: bool) -> Iterator[Row]:
    """Those that share the store by links come before the reshard, which uses it up."""
    shape = source.shape
    yield Row(f"copy/{name}", Section.COPY, partial(copy, source))
    if not is_large or shape in ("strings-512", "zsets"):
        yield Row(f"compaction/{name}", Section.COMPACTION, partial(compaction, source))
    if shape == "strings-100":
        for verb, job, bound in (("audit", commands.audit, 2), ("adopt", commands.adopt_legacy, 1)):
            measure = partial(against_copy, verb, job, bound, source)
            yield Row(f"{verb}/{name}", Section.READING, measure)
    if shape == ("strings-512" if is_large else "strings-100"):
        yield Row(f"dump/{name}", Section.READING, partial(dump, source))
    if shape == "strings-512" and is_large:
        yield Row(f"threads/{name}", Section.THREADS, partial(threads, source))
    yield Row(f"reshard/{name}", Section.RESHARD, partial(reshard, source))


def rows() -> Iterator[Row]:
    """In the order in which they run."""
    for shape in SHAPES:
        yield from _of_store(LARGE[shape], f"{shape}/large", is_large=True)
    for shape in SHAPES:
        yield from _of_store(SMALL[shape], f"{shape}/small", is_large=False)
    usual = LARGE["strings-512"]
    for old, new in COUNTS:
        yield Row(f"counts/{old}-to-{new}", Section.COUNTS, partial(counts, usual, old, new))
    for shape in ("strings-100", "strings-512"):
        yield Row(f"compressed/{shape}", Section.RESHARD, partial(compressed, LARGE[shape]))
        yield Row(f"redis/{shape}", Section.REDIS, partial(redis_routing, LARGE[shape]))
        yield Row(f"growth/{shape}", Section.GROWTH, partial(growth, shape))
    yield Row("catch-up/mset", Section.CATCH_UP, partial(catch_up, THOUSAND_KEYS, traffic.MSETS))
    long_lists = partial(catch_up, SMALL["lists"], traffic.LIST_PUSHES)
    yield Row("catch-up/lists", Section.CATCH_UP, long_lists)
    yield Row("prompt/reshard", Section.PROMPTNESS, thousand_keys)
    yield Row("prompt/commands", Section.PROMPTNESS, start_up)
    yield Row("prompt/plugin", Section.PROMPTNESS, plugin_start_up)
    yield Row("spec/1000-keys", Section.SPEC, partial(spec_reshard, THOUSAND_KEYS))
    yield Row("spec/strings-512", Section.SPEC, partial(spec_reshard, usual))
    for routing in Routing:
        measure = partial(under_writes, Source("strings-100", 1e9, routing=routing))
        yield Row(f"online/{routing.lower()}", Section.ONLINE, measure)
    yield Row("router/throughput", Section.ROUTER, partial(client_loads, [*router.LOADS]))
    yield Row("router/arrivals", Section.ROUTER, partial(client_loads, [router.ARRIVALS]))
