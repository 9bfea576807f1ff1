from decimal import Decimal

from kubernetes.utils import parse_quantity


def amount(quantity: int | str) -> Decimal:
    return Decimal(parse_quantity(quantity))  # type: ignore[no-untyped-call]


def byte_count(quantity: str) -> int:
    return int(amount(quantity))
