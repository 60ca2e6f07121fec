"""The API simulators of one episode. A call returns a new set and leaves the original unchanged."""

import decimal
import inspect
import json
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import mpmath

from pipeline.envs.bfcl import official
from pipeline.envs.bfcl.conversation import Conversation
from pipeline.envs.calls import FunctionCall

BOUNDED_PARAMETERS, MAX_MAGNITUDE = ("precision", "exponent", "decimal_places"), 10_000


class Response(NamedTuple):
    text: str
    is_error: bool = False


def _find_limit_violation(call: FunctionCall) -> str | None:
    """Return an error message if the calculator could take hours or exhaust memory on `call`."""
    for name in BOUNDED_PARAMETERS:
        if not isinstance(value := call.kwargs.get(name, 0), int | float) or abs(value) > MAX_MAGNITUDE:
            return f"{name} must be a number from -{MAX_MAGNITUDE} to {MAX_MAGNITUDE}"
    if call.name == "multiply" and not all(isinstance(value, int | float) for value in call.kwargs.values()):
        return "multiply takes numbers"  # it would repeat a string or a list
    return None


def _format_result(result: Any) -> str:
    """Match the official executor's formatting, because the checker compares these strings."""
    try:
        return json.dumps(result) if type(result) is dict else str(result)
    except TypeError, ValueError:
        return str(result)


@dataclass(frozen=True)
class SimulatorSet:
    instances: dict[str, object]  # by API name
    schemas: dict[str, dict[str, Any]]  # by function name; the key "api" names the function's API

    @classmethod
    def from_task(cls, task: Conversation) -> Self:
        return cls(
            {
                api: official.create_simulator(api, state, task.long_context)
                for api, state in task.scenarios.items()
            },
            {
                schema["name"]: schema | {"api": api}
                for api in task.scenarios
                for schema in official.load_function_schemas(api)
            },
        )

    def bind_arguments(self, call: FunctionCall) -> FunctionCall:
        """Return `call` with keyword arguments only, in signature order, or unchanged if binding fails."""
        method = getattr(self.instances[self.schemas[call.name]["api"]], call.name)
        try:
            return FunctionCall(
                call.name, [], dict(inspect.signature(method).bind(*call.args, **call.kwargs).arguments)
            )
        except TypeError:
            return call

    def execute_call(self, call: FunctionCall) -> tuple[Self, Response]:
        call, api = self.bind_arguments(call), self.schemas[call.name]["api"]
        if violation := _find_limit_violation(call):
            return self, Response(f"Error: {violation}.", is_error=True)
        instance = deepcopy(self.instances[api])
        try:
            # The calculator changes the global precision of both libraries.
            with decimal.localcontext(), mpmath.workdps(mpmath.mp.dps):
                response = Response(_format_result(getattr(instance, call.name)(*call.args, **call.kwargs)))
        except Exception as error:  # the benchmark shows these to the model
            response = Response(f"Error during execution: {error}", is_error=True)
        return replace(self, instances=self.instances | {api: instance}), response
