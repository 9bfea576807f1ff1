"""The resource's names, and what its models share."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

GROUP = "kiwistore.io"
VERSION = "v1alpha1"
KIND = "KiwiStore"
PLURAL = "kiwistores"

STORE_LABEL = f"{GROUP}/store"
MANAGER_LABEL = "app.kubernetes.io/managed-by"
MANAGER = "kiwi-operator"

Json = dict[str, Any]


class ResourceModel(BaseModel):
    """Docstrings of classes and fields become the descriptions that `kubectl explain` shows."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)
