"""The worked example for prompts, with an invented API."""

from typing import Any

from pipeline.envs.bfcl.conversation import Conversation, Request
from pipeline.envs.bfcl.simulators import SimulatorSet


class Greenhouse:
    def __init__(self) -> None:
        self.moisture = {"basil": 20, "mint": 60}

    def read_moisture(self) -> dict[str, int]:
        return self.moisture

    def water(self, bed: str, litres: int) -> dict[str, int]:
        self.moisture[bed] += 10 * litres
        return {bed: self.moisture[bed]}


def _build_schema(name: str, description: str, **parameters: tuple[str, str]) -> dict[str, Any]:
    properties = {
        key: {"type": type_name, "description": text} for key, (type_name, text) in parameters.items()
    }
    return {
        "api": "Greenhouse",
        "name": name,
        "description": description,
        "parameters": {"properties": properties, "required": list(properties)},
    }


SCHEMAS = [
    _build_schema("read_moisture", "Give every bed's moisture in percent."),
    _build_schema("water", "Water one bed.", bed=("string", "Its name."), litres=("integer", "How much.")),
]
SIMULATORS = SimulatorSet({"Greenhouse": Greenhouse()}, {schema["name"]: schema for schema in SCHEMAS})
REQUESTS = [
    Request("Give the driest bed 3 litres.", ["read_moisture()", "water(bed='basil', litres=3)"]),
    Request("Now give the other one some water too.", []),
]
TASK = Conversation("example", REQUESTS[0].text, "example", "Greenhouse", REQUESTS, {})
SCRIPT = [
    ("I must first see which bed is driest.", REQUESTS[0].gold_calls[0]),
    ("Basil is the driest, at 20 percent.", REQUESTS[0].gold_calls[1]),
    ("The request is fulfilled, so I hand the turn back.", "reply[Done.]"),
    ("The amount is missing, and I should not guess it.", "reply[How many litres?]"),
]
