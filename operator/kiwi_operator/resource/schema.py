"""Turns pydantic's JSON Schema into the structural schema that a CRD must have."""

from kiwi_operator.resource import rules
from kiwi_operator.resource.base import Json, ResourceModel
from kiwi_operator.resource.spec import Spec
from kiwi_operator.resource.status import Status

_INT_OR_STRING = [{"type": "integer"}, {"type": "string"}]


class KiwiStore(ResourceModel):
    """A Kiwi server and its volume. The volume is checked before every start."""

    spec: Spec
    status: Status


def openapi_schema() -> Json:
    source = KiwiStore.model_json_schema()
    schema = _structural(source, source.pop("$defs"))
    schema["required"] = ["spec"]
    schema["properties"]["status"]["default"] = {}
    _open_enums(schema["properties"]["status"])
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    return schema | rules.ROOT


def _open_enums(node: Json) -> None:
    """Status repeats what a sidecar says, and a later one may have more to say."""
    for child in node.get("properties", {}).values():
        if choices := child.pop("enum", None):
            known = f"{', '.join(choices[:-1])} or {choices[-1]}."
            child["description"] = f"{known} {child.get('description', '')}".strip()
        _open_enums(child)


def _structural(source: Json, definitions: Json) -> Json:
    node = {key: value for key, value in source.items() if key != "title"}
    if "$ref" in node:
        definition = definitions[node.pop("$ref").rpartition("/")[2]]
        return _structural(definition | node, definitions)
    if node.get("anyOf") == _INT_OR_STRING:
        return node | {"x-kubernetes-int-or-string": True}
    if "anyOf" in node:
        (present,) = (choice for choice in node.pop("anyOf") if choice != {"type": "null"})
        return _structural(present | node, definitions)

    # A defaulted block would be written into every stored resource.
    if not isinstance(node.get("default"), str | int):
        node.pop("default", None)
    if "items" in node:
        node["items"] = _structural(node["items"], definitions)
    if "properties" in node:
        node["properties"] = {
            name: _structural(child, definitions) for name, child in node["properties"].items()
        }
    values = node.pop("additionalProperties", False)
    if values is True:
        node["x-kubernetes-preserve-unknown-fields"] = True
    elif values:
        node["additionalProperties"] = _structural(values, definitions)
    return node
