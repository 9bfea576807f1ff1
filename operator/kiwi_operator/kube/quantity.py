from kubernetes.utils import parse_quantity


def byte_count(quantity: str) -> int:
    return int(parse_quantity(quantity))  # type: ignore[no-untyped-call]
