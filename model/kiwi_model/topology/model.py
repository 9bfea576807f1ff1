"""A topology, and the base of every stored or transmitted model."""

from enum import StrEnum
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, ValidationInfo
from pydantic_core import CoreSchema, core_schema

MAX_INSTANCES = 256
InstanceCount = Annotated[int, Field(ge=1, le=MAX_INSTANCES)]
Model = TypeVar("Model", bound=BaseModel)

_LENIENT = "lenient"


class Frozen(BaseModel):
    # Building schemas on first use keeps short commands quick.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class OpenEnum(StrEnum):
    """A later release may add values. Only `read_leniently` accepts those."""

    @property
    def is_known(self) -> bool:
        return self in tuple(type(self))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_before_validator_function(cls._admit, handler(source))

    @classmethod
    def _admit(cls, value: object, info: ValidationInfo) -> Self | object:
        if info.context != _LENIENT or not isinstance(value, str) or value in tuple(cls):
            return value
        unknown = str.__new__(cls, value)  # has its text, and is none of the members
        unknown._name_ = unknown._value_ = value
        return unknown


def read_leniently(model: type[Model], content: str | bytes) -> Model:
    """For JSON that a later release may have sent. Never for what is stored on a volume.

    At every depth, unknown fields are passed over and unknown values of an `OpenEnum` are kept.
    """
    return model.model_validate_json(content, extra="ignore", context=_LENIENT)


class Routing(OpenEnum):
    KIWI = "Kiwi"
    REDIS = "Redis"


class Topology(Frozen):
    db_instance_num: InstanceCount
    routing: Routing = Routing.KIWI

    def __str__(self) -> str:
        plural = "" if self.db_instance_num == 1 else "s"
        return f"{self.db_instance_num} instance{plural} with {self.routing} routing"
