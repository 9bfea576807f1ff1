import pytest

# Fixtures are not timed, since the first test's also build the images. Their waits have deadlines.
E2E = [pytest.mark.e2e, pytest.mark.timeout(1200, func_only=True)]
