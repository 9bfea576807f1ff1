"""The field reference, written from the schema that the API server is given."""

import json
import re
from collections.abc import Iterator

from kiwi_operator.resource.base import GROUP, KIND, VERSION, Json
from kiwi_operator.resource.schema import openapi_schema

_INTRODUCTION = f"""\
# Fields

<!-- Written by `kiwi-operator generate` from operator/kiwi_operator/resource/. Do not edit. -->

This page lists every field of a `{KIND}` (`{GROUP}/{VERSION}`). `kubectl explain kiwistore`
shows the same text, and [Running a store](kubernetes.md) shows how to use the fields. A field that
is marked as required is needed only if you give its parent.
"""


def field_reference() -> str:
    parts = openapi_schema()["properties"]
    spec = [
        f"| `{path}` | {_type(node)} | {_default(node, is_required)} | {_meaning(node)} |"
        for path, node, is_required in _fields(parts["spec"])
    ]
    status = [
        f"| `{path}` | {_type(node)} | {_meaning(node)} |"
        for path, node, _ in _fields(parts["status"])
    ]
    lines = [
        _INTRODUCTION,
        "## spec\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|",
        *spec,
        "\n## status\n\n| Field | Type | Meaning |\n|---|---|---|",
        *status,
    ]
    return "\n".join(lines) + "\n"


def _fields(parent: Json, prefix: str = "") -> Iterator[tuple[str, Json, bool]]:
    for name, node in sorted(parent.get("properties", {}).items()):
        if not _speaks_for_itself(node):
            yield prefix + name, node, name in parent.get("required", ())
        yield from _fields(node.get("items", node), f"{prefix}{name}{'[]' * ('items' in node)}.")


def _speaks_for_itself(node: Json) -> bool:
    """Such a field is only named, in its parent's row."""
    return not {"description", "properties", "items"} & node.keys()


def _type(node: Json) -> str:
    if "enum" in node:
        return ", ".join(f"`{choice}`" for choice in node["enum"])
    if "items" in node:
        return f"list of {_type(node['items'])}s"
    if "additionalProperties" in node:
        return "map"
    if "maximum" in node:
        return f"{node['minimum']} to {node['maximum']}"
    return "time" if node.get("format") == "date-time" else str(node["type"])


def _default(node: Json, is_required: bool) -> str:
    if "default" in node:
        return "`" + json.dumps(node["default"]).strip('"') + "`"
    return "required" if is_required else ""


def _meaning(node: Json) -> str:
    text = node.get("description") or node.get("items", {}).get("description", "")
    children = node.get("items", node).get("properties", {})
    if plain := [f"`{name}`" for name, child in children.items() if _speaks_for_itself(child)]:
        text += f" Has {', '.join(plain)}."
    return re.sub(r"([*|<])", r"\\\1", " ".join(text.split()))
