"""Spares a settled store a whole pass for as long as nothing that the last one read has changed."""

from typing import NamedTuple

from kiwi_model.protocol import Report
from kiwi_operator.kube.cluster import Cluster, Versions


def digest_of(report: Report | None) -> int:
    return hash(report and report.model_dump_json())


class Rest(NamedTuple):
    versions: Versions
    report_digest: int
    is_outdated: bool

    async def lasts(self, cluster: Cluster, report: Report | None) -> bool:
        return digest_of(report) == self.report_digest and await cluster.still_has(self.versions)
