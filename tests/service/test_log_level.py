import psutil
import pytest

from tests.support.serving import serving


@pytest.mark.parametrize(
    ("level", "shown", "kiwis"),
    [("debug", {"DEBUG", "INFO"}, "debug"), ("warning", set(), "warn")],
)
def test_the_log_level_reaches_every_process(volume, level, shown, kiwis):
    with serving(volume, 3, options=["--log-level", level], password="hunter2") as service:
        assert {word for word in ("DEBUG", "INFO") if f" {word} " in service.output} == shown
        assert psutil.Process(service.engine_pid).environ()["RUST_LOG"] == kiwis
        assert psutil.Process(service.router_pid).environ()["KIWISTORE_LOG_LEVEL"] == level
        assert "hunter2" not in service.output
