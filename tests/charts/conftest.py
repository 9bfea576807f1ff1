import pytest

from charts.generate import HELM


@pytest.fixture(params=[HELM, pytest.param("kubernetes-helm 3.*", marks=pytest.mark.slow)])
def helm_version(request):
    """Helm 4 applies on the server, and Helm 3 on the client."""
    return request.param
