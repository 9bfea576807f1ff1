"""Runs our health check as Argo CD does: in Lua 5.1, with no string or math library."""

import yaml
from lupa.lua51 import LuaRuntime

from tests.support.operator import CHECKOUT

EXAMPLES = CHECKOUT / "examples" / "gitops"


def argo_health(resource):
    group = resource["apiVersion"].partition("/")[0]
    settings = yaml.safe_load((EXAMPLES / "argocd" / "health.yaml").read_text())["data"]
    lua = LuaRuntime(register_eval=False, register_builtins=False)
    lua.execute("debug.setmetatable('', nil); string, math, io, debug, coroutine = nil")
    lua.globals().obj = lua.table_from(resource, recursive=True)
    return dict(lua.execute(settings[f"resource.customizations.health.{group}_{resource['kind']}"]))
