import pytest

from kiwi_sandbox.tools import find_engine, stand_in_engine
from tests.support.engines import real_kiwi


@pytest.fixture(params=["stand-in", pytest.param("kiwi", marks=real_kiwi)], scope="module")
def engine(request):
    """Real Kiwi takes the same tests, which shows that they expect the right things."""
    return find_engine() if request.param == "kiwi" else stand_in_engine()
