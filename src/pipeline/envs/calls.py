"""Parses a function call from text through its syntax tree. The text is never evaluated."""

import ast
import threading
import warnings
from typing import Any, NamedTuple

# `catch_warnings` swaps process-wide state, so overlapping uses could leave all warnings ignored.
_WARNING_FILTER_LOCK = threading.Lock()


class FunctionCall(NamedTuple):
    name: str
    args: list[Any]
    kwargs: dict[str, Any]

    def __str__(self) -> str:
        arguments = [*map(repr, self.args), *(f"{name}={value!r}" for name, value in self.kwargs.items())]
        return f"{self.name}({', '.join(arguments)})"


def parse_call(text: str) -> FunctionCall | None:
    """Return None unless `text` is one call of an unqualified name with literal arguments."""
    try:
        with _WARNING_FILTER_LOCK, warnings.catch_warnings(action="ignore"):  # invalid escapes such as "\d"
            node = ast.parse(text.strip(), mode="eval").body
        # A set's iteration order differs between processes, and no function takes a set.
        if not isinstance(node, ast.Call) or any(isinstance(child, ast.Set) for child in ast.walk(node)):
            return None
        kwargs = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords if keyword.arg}
        if not isinstance(node.func, ast.Name) or len(kwargs) < len(node.keywords):
            return None
        call = FunctionCall(node.func.id, [ast.literal_eval(argument) for argument in node.args], kwargs)
        str(call)  # raises ValueError for an integer with too many digits
        return call
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
        return None
