"""Reads Events, the only place where Kubernetes says why a volume is not made or mounted."""

from kiwi_operator.kube import kinds
from kiwi_operator.kube.api import Api
from kiwi_operator.resource.base import Json


async def about(api: Api, subject: Json) -> list[Json]:
    """The latest first."""
    metadata = subject["metadata"]
    selector = f"involvedObject.uid={metadata['uid']}"
    found = await api.items(kinds.EVENT, metadata["namespace"], fields=selector)
    return sorted(found, key=lambda event: int(event["metadata"]["resourceVersion"]), reverse=True)


def words(event: Json) -> str:
    return f"{event.get('reason', '')}: {event.get('message', '').strip().rstrip('.')}"
