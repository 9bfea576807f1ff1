"""Spares a settled store a whole pass for as long as nothing that the last one read has changed."""

from dataclasses import dataclass

from kiwi_operator.kube.cluster import Cluster, Versions
from kiwi_operator.reconcile.sidecar import Sidecar, Unreachable
from kiwi_sidecar.protocol import Report


def digest_of(report: Report | None) -> int:
    return hash(report and report.model_dump_json())


@dataclass(frozen=True)
class Rest:
    versions: Versions
    sidecar: Sidecar | None
    report_digest: int
    is_outdated: bool

    async def lasts(self, cluster: Cluster) -> bool:
        if not await cluster.still_has(self.versions):
            return False
        try:
            return (
                self.sidecar is None or digest_of(await self.sidecar.report()) == self.report_digest
            )
        except Unreachable:
            return False
