"""Leaves a store's fields to the tool that applies it, after the plugin has edited them.

The API server makes an editor the owner of what it changes. A server-side apply, as Helm 4's or
Flux's, may then not change that field and does not remove it. So the plugin gives its fields up.
An apply may overwrite a field that has no owner, keeps it otherwise, and removes it together with
a block of its own. That is how Helm 3 and `kubectl apply` treat an edit too.
"""

from kiwi_operator.plugin import Json

# A sync by Flux takes back whatever a manager named kubectl* owns. To take back a restart's
# annotation is to restart the store again, so that must not happen even before it is given up.
EDITOR, RESTARTER = "kubectl-kiwi", "kiwi-restart"
_FLUX = "kustomize-controller"
_RECORDS = "/metadata/managedFields"


def appliers(resource: Json) -> dict[str, Json]:
    """The fields of each tool that applies on the server."""
    return {one["manager"]: one["fieldsV1"] for one in _records(resource) if _is_applier(one)}


def handover(before: Json, after: Json) -> list[Json]:
    """A JSON patch for `after`, which is `before` with the plugin's edit. Empty if none is due."""
    records, former = _records(after), appliers(before)
    ours = [one for one in records if one["manager"] in (EDITOR, RESTARTER)]
    steps: list[Json] = []
    # Backwards, so that a removal moves no record that is still to come.
    for index, record in reversed(list(enumerate(records))):
        path = f"{_RECORDS}/{index}"
        guard = {"op": "test", "path": path, "value": record}
        if record in ours:
            steps += [guard, {"op": "remove", "path": path}]
        elif _is_applier(record):
            # A tool whose only field in a block was overwritten would no longer remove the block.
            fields = _union(record["fieldsV1"], former.get(record["manager"], {}))
            # Flux skips an apply that changes nothing, so it would not come to own a reshard that
            # Git repeats, nor remove it later.
            if record["manager"] == _FLUX and not _reshard_in(fields):
                for one in ours:
                    fields = _union(fields, _reshard_in(one["fieldsV1"]))
            if fields != record["fieldsV1"]:
                steps += [guard, {"op": "replace", "path": f"{path}/fieldsV1", "value": fields}]
    return steps


def _records(resource: Json) -> list[Json]:
    return list(resource["metadata"].get("managedFields", ()))


def _is_applier(record: Json) -> bool:
    return record["operation"] == "Apply" and "f:spec" in record["fieldsV1"]


def _reshard_in(fields: Json) -> Json:
    block = fields.get("f:spec", {}).get("f:reshard")
    return {} if block is None else {"f:spec": {"f:reshard": block}}


def _union(first: Json, second: Json) -> Json:
    return {name: _union(first.get(name, {}), second.get(name, {})) for name in first | second}
