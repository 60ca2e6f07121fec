"""Converts checkpoint states to and from the types that `torch.load(weights_only=True)` accepts."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np
from torch import Tensor

from pipeline.model.tokenization.stream import Example
from pipeline.records import Branch, Episode, Memory, Note, Turn, Update

# A record is stored as a dict of its fields, with its type's name under this key.
TYPE_KEY = "__type__"
RECORD_TYPES: dict[str, Any] = {
    record.__name__: record for record in (Turn, Episode, Branch, Note, Update, Memory, Example)
}
SCALAR_TYPES = frozenset({type(None), bool, int, float, str})


def _copy_value(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Copy a scalar, tensor or container, applying `convert` to a container's elements."""
    if type(value) in SCALAR_TYPES:
        return value
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str):  # a subclass, such as a StrEnum
        return str.__str__(value)
    if isinstance(value, dict):
        return {convert(key): convert(element) for key, element in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(
            element if type(element) in SCALAR_TYPES else convert(element) for element in value
        )
    raise TypeError(
        f"a checkpoint cannot store a value of type {type(value).__qualname__}; supported: None, bool, int, "
        f"float, str, Tensor, dict, list, tuple, set, {', '.join(RECORD_TYPES)}"
    )


def serialize_state(value: Any) -> Any:
    """Return a deep copy that holds only built-in containers, scalars and CPU tensors."""
    if type(value) in RECORD_TYPES.values():
        record = {field.name: serialize_state(getattr(value, field.name)) for field in fields(value)}
        return record | {TYPE_KEY: type(value).__name__}
    return _copy_value(value, serialize_state)


def deserialize_state(value: Any) -> Any:
    """The inverse of `serialize_state`. The result shares no memory with `value`."""
    copied = _copy_value(value, deserialize_state)
    if isinstance(copied, dict) and TYPE_KEY in copied:
        return RECORD_TYPES[copied.pop(TYPE_KEY)](**copied)
    return copied
