"""Sandboxes share no address, port or Lease."""

import contextlib
import urllib.request

import pytest

from kiwi_sandbox.sandbox import LEASE_OPTION, OPERATOR, Store, sandbox


def scrape(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()


@pytest.mark.slow
def test_each_has_its_own_leader_and_its_own_metrics(tmp_path):
    with contextlib.ExitStack() as stack:
        stores = {}
        for name in ("one", "two"):
            running = stack.enter_context(sandbox(tmp_path / name, operator_options=[LEASE_OPTION]))
            store = stores[running] = Store(running, name)
            store.kubectl.apply(store.manifest(dbInstanceNum=1, storage={"size": "1Gi"}))
        for running, store in stores.items():
            store_id = store.wait_until_ready().store_id
            address = store.kubectl.get("pod", store.names.pod)["status"]["podIP"]
            assert store_id in scrape(f"http://{address}:9380/metrics")
            operator = scrape(running.metrics_urls[OPERATOR])
            assert "kiwi_operator_leader 1" in operator
            assert f'store="{store.name}"' in operator
            assert store.kubectl.get("lease", OPERATOR, "-n", "kiwi-system")["spec"][
                "holderIdentity"
            ]
