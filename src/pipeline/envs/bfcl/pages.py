"""Formats function schemas for observations."""

from collections.abc import Iterable
from typing import Any

from pipeline.common.texts import collapse_whitespace

USER_PREFIX = "User: "
PYTHON_TYPES = {"string": "str", "integer": "int", "boolean": "bool", "array": "list"}


def _format_signature(schema: dict[str, Any]) -> str:
    required = schema["parameters"].get("required", [])
    parameters = (
        f"{name}: {PYTHON_TYPES.get(parameter['type'], parameter['type'])}"
        + ("" if name in required else " = ...")
        for name, parameter in schema["parameters"]["properties"].items()
    )
    return f"{schema['name']}({', '.join(parameters)})"


def _format_description(schema: dict[str, Any]) -> str:
    # All descriptions of one API start with the same sentences.
    description = schema["description"].rpartition("Tool description: ")[2]
    parameters = schema["parameters"]["properties"]
    parameter_descriptions = (f"{name}: {parameter['description']}" for name, parameter in parameters.items())
    return collapse_whitespace(" | ".join([_format_signature(schema), description, *parameter_descriptions]))


def format_function_list(heading: str, schemas: Iterable[dict[str, Any]], with_descriptions: bool) -> str:
    """Return "" if `schemas` is empty."""
    format_schema = _format_description if with_descriptions else _format_signature
    lines = "".join(f"{format_schema(schema)}\n" for schema in schemas)
    return lines and f"{heading}:\n{lines}"
