"""Has a misspelt field rejected by name, whatever sends it.

The API server drops a field that the schema lacks, unless the client asks for strict validation.
`kubectl patch` does not, nor do Helm 3 and most libraries, so `aproval: Manual` would start a
reshard at once. Therefore the CRD keeps unknown fields, and an admission policy rejects them: a
CRD's own rules cannot see them.

The schema is checked before any policy, and would report a misspelt field only as a missing one.
So the policy also checks what is required. Where it is not installed, the operator does both.
"""

import copy
import json
from collections.abc import Iterator
from typing import NamedTuple

from kiwi_operator.resource import reserved, rules
from kiwi_operator.resource.base import Json


class Block(NamedTuple):
    """An object that a user writes, or each item of a list of them."""

    path: tuple[str, ...]
    schema: Json
    is_listed: bool = False

    @property
    def prefix(self) -> str:
        return ".".join(self.path) + ("[]." if self.is_listed else "." if self.path else "")

    @property
    def instances(self) -> str:
        """A CEL list of what the request has there."""
        value = ".?".join(("dyn(object)", *self.path))
        if self.is_listed:
            return f"{value}.orValue([])"
        return f"({value}.hasValue() ? [{value}.value()] : [])" if self.path else f"[{value}]"


def blocks(schema: Json, path: tuple[str, ...] = ()) -> Iterator[Block]:
    own = schema.get("items", schema)
    if "properties" in own and path != ("status",):
        yield Block(path, own, is_listed=own is not schema)
        for name, child in own["properties"].items():
            yield from blocks(child, (*path, name))


def lenient(schema: Json) -> Json:
    """The schema for the CRD, without what the policy checks."""
    schema = copy.deepcopy(schema)
    for block in blocks(schema):
        block.schema["x-kubernetes-preserve-unknown-fields"] = True
        for name in block.schema.pop("required", ()) if block.path else ():
            field = block.schema["properties"][name]
            field["description"] = f"Required. {field.get('description', '')}".strip()
    return schema


def validations(schema: Json) -> list[Json]:
    """Only the first that fails is reported, so those for unknown fields come first."""
    written = {block.path: block for block in blocks(schema)}
    required = [
        _each(block, f"has(it.{name})", f"{block.prefix}{name} is required")
        for block in written.values()
        if block.path
        for name in block.schema.get("required", ())
    ]
    needs = [
        _each(written[tuple(path.split("."))], rule, f"{path}: {message}")
        for path, (rule, message) in rules.NEEDS.items()
    ]
    free = [
        _each(written[tuple(path.split("."))], one.rule(field), f"{path}.{field}: {one.advice}")
        for path, field, one in reserved.BY_FIELD
    ]
    return [*map(_only_known, written.values()), *required, *needs, *free]


def _each(block: Block, rule: str, message: str) -> Json:
    return {"expression": f"{block.instances}.all(it, {rule})", "message": message}


def _only_known(block: Block) -> Json:
    known = sorted(block.schema["properties"])
    unknown = f"it.filter(key, !(key in {json.dumps(known)}))"
    first = f"{block.instances}.map(it, {unknown}).filter(keys, size(keys) > 0)[0][0]"
    return _each(block, f"size({unknown}) == 0", f"unknown field {block.prefix}*") | {
        "messageExpression": (
            f"'unknown field \"{block.prefix}' + {first} + '\"; use one of {', '.join(known)}'"
        )
    }
