import pytest

from charts.generate import OPERATOR_CHART
from tests.charts.helm import render
from tests.operator.test_pod_settings import ARCH, OS, affinity


@pytest.mark.parametrize(
    ("values", "selector"),
    [
        ({"nodeSelector": None, "affinity": None}, {OS: "linux", ARCH: "amd64"}),
        ({"nodeSelector": {"disk": "ssd"}}, {OS: "linux", ARCH: "amd64", "disk": "ssd"}),
        ({"nodeSelector": {ARCH: "arm64"}}, {OS: "linux", ARCH: "arm64"}),
        ({"affinity": affinity(ARCH)}, {OS: "linux"}),
        ({"affinity": affinity(ARCH, "preferred")}, {OS: "linux", ARCH: "amd64"}),
    ],
)
def test_the_operator_stays_off_arm_nodes_unless_the_user_selects_by_architecture(values, selector):
    deployment = render(OPERATOR_CHART, **values)["Deployment/kiwi-operator"]
    assert deployment["spec"]["template"]["spec"]["nodeSelector"] == selector
