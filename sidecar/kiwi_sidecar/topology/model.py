"""A topology, and the base of every stored or transmitted model."""

from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MAX_INSTANCES = 256
InstanceCount = Annotated[int, Field(ge=1, le=MAX_INSTANCES)]


class Frozen(BaseModel):
    # Building schemas on first use keeps short commands quick.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Routing(StrEnum):
    KIWI = "Kiwi"
    REDIS = "Redis"


class Topology(Frozen):
    db_instance_num: InstanceCount
    routing: Routing = Routing.KIWI

    def __str__(self) -> str:
        plural = "" if self.db_instance_num == 1 else "s"
        return f"{self.db_instance_num} instance{plural} with {self.routing} routing"
