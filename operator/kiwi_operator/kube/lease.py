"""A Lease, held by one operator at a time.

Clocks are never compared: a standby takes a Lease that it has seen unchanged for its whole
duration, and the holder gives up after two thirds of it without a renewal.

The client library's elector puts no time limit on a request, leaves its leader's task running
when a connection fails, and cannot hand a Lease over.
"""

import asyncio
import contextlib
import logging
import secrets
import socket
from datetime import UTC, datetime

from kiwi_operator import metrics
from kiwi_operator.kube.api import Api, ApiError, Conflict
from kiwi_operator.kube.cache import Key, version_of
from kiwi_operator.kube.kinds import LEASE
from kiwi_operator.resource.base import Json

logger = logging.getLogger(__name__)

LONGEST_RETRY_SECONDS = 2
RELEASE_TIMEOUT_SECONDS = 2


class Lease:
    def __init__(self, api: Api, key: Key, seconds: int) -> None:
        self._api = api
        self.key = key
        self._seconds = seconds
        self._retry_seconds = min(seconds / 5, LONGEST_RETRY_SECONDS)
        self._tenure_seconds = seconds * 2 / 3
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._ours_until = 0.0
        self._written: Json | None = None  # so that a renewal is one request
        self._seen_version, self._seen_at = 0, 0.0

    async def claim(self) -> bool | None:
        """Takes or renews it. False if another holds it, and None if it changed meanwhile."""
        began = _clock()
        live, self._written = self._written, None
        live = live or await self._api.get(LEASE, *self.key)
        if live and not self._is_ours(live) and not self._is_free(live):
            return False
        spec = self._renewed(live)
        try:
            if live:
                self._written = await self._api.set_field(LEASE, live, "/spec", spec)
            else:
                await self._api.create(
                    LEASE, LEASE.header | {"metadata": self.key._asdict(), "spec": spec}
                )
        except Conflict:
            return None
        self._ours_until = began + self._tenure_seconds
        return True

    async def acquire(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._tenure_seconds):
                    if await self._attempt():
                        return
            await asyncio.sleep(self._retry_seconds)

    async def hold(self) -> None:
        """Renews it, and returns as soon as it may be somebody else's."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(self._ours_until) as tenure:
                while await self._attempt() is not False:
                    tenure.reschedule(self._ours_until)
                    await asyncio.sleep(self._retry_seconds)
        metrics.ERRORS.labels("lease").inc()

    async def release(self) -> None:
        """Spares a standby the wait. Should this fail, the Lease runs out."""
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(RELEASE_TIMEOUT_SECONDS):
                live = await self._api.get(LEASE, *self.key)
                if live and self._is_ours(live):
                    await self._api.set_field(LEASE, live, "/spec/holderIdentity", "")

    async def _attempt(self) -> bool | None:
        try:
            return await self.claim()
        except ApiError as error:
            logger.warning("Lease %s: %s", self.key, error)
            metrics.ERRORS.labels("lease").inc()
            return None

    def _is_ours(self, live: Json) -> bool:
        return bool(live["spec"].get("holderIdentity") == self.identity)

    def _is_free(self, live: Json) -> bool:
        if version_of(live) != self._seen_version:
            self._seen_version, self._seen_at = version_of(live), _clock()
        runs_out = self._seen_at + live["spec"].get("leaseDurationSeconds", self._seconds)
        return not live["spec"].get("holderIdentity") or _clock() >= runs_out

    def _renewed(self, live: Json | None) -> Json:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        before = live["spec"] if live else {}
        taken = {
            "holderIdentity": self.identity,
            "acquireTime": now,
            "leaseTransitions": before.get("leaseTransitions", -1) + 1,
        }
        renewal = {"renewTime": now, "leaseDurationSeconds": self._seconds}
        return (before if live and self._is_ours(live) else taken) | renewal


def _clock() -> float:
    return asyncio.get_running_loop().time()
