import uuid

import pytest

from tests.metadata.policies import POLICIES


@pytest.fixture
def memory_url():
    return f"memory:{uuid.uuid4()}"


@pytest.fixture(params=POLICIES)
def policy(request):
    return request.param
