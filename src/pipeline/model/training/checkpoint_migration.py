"""Converts checkpoints of format 1, which pickled classes, to the current format."""

from typing import Any

from pipeline.migrations import migrate_episode
from pipeline.model.training.serialization import TYPE_KEY

PICKLED_CLASS_NAMES = {
    "pipeline.records": ("Turn", "Episode", "Branch", "Note", "Update", "Memory"),
    "pipeline.model.stream": ("Example", "Step", "Stream"),
}
RENAMED_FIELDS = {
    "Example": {"start": "position_offset", "columns": "loss_inputs"},
    "Step": {"pieces": "spans", "clock": "position_offset"},
    "Stream": {"_oldest": "context_start"},
}


class PickledObject:
    """Receives the attributes of a format 1 object, whose class has since moved or changed."""


# For `torch.serialization.safe_globals`: a placeholder class for each path that format 1 pickles name.
FORMAT_1_GLOBALS: list[Any] = [
    (type(name, (PickledObject,), {}), f"{module}.{name}")
    for module, names in PICKLED_CLASS_NAMES.items()
    for name in names
]


def _convert_objects(value: Any, index_field: str | None) -> Any:
    """Replace pickled objects by their serialized form. `index_field` replaces `Episode.round`."""
    if isinstance(value, dict):
        return {key: _convert_objects(element, index_field) for key, element in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_convert_objects(element, index_field) for element in value)
    if not isinstance(value, PickledObject):
        return value
    class_name = type(value).__name__
    new_names = RENAMED_FIELDS.get(class_name, {})
    attributes = _convert_objects(vars(value), index_field)
    attributes = {new_names.get(name, name): attribute for name, attribute in attributes.items()}
    if class_name == "Stream":
        return {name: attributes[name] for name in ("header", "steps", "context_start")}
    if class_name == "Episode":
        attributes = migrate_episode(attributes, index_field)
    return attributes if class_name == "Step" else attributes | {TYPE_KEY: class_name}


def _migrate_state(state: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the section key and the new state. Format 1 held one loop, identified by its keys."""
    index_field = "lifetime_index" if "life" in state else "iteration" if "checks" in state else None
    state = _convert_objects(state, index_field)
    if "spent" in state:
        usage = state.pop("spent")
        state["context"] = {"token_count": usage["tokens"], "counts": usage["counts"]}
    if "best" in state:
        return "fit", {"trainer": state["trainer"], "best_weights": state["best"], "finished": False}
    if "results" in state:
        return "batches", state | {"results": dict(enumerate(state["results"]))}
    if "checks" in state:
        state["validation_episodes"] = state.pop("checks")
    if "life" in state:
        state["episodes"], state["replay_buffer"], state["stream"] = state.pop("life")
        state["online_weights"] = state.pop("latest", {})
        state["memory_entries"] = state.pop("entries")
    return "main", state


def migrate_checkpoint(contents: dict[str, Any]) -> dict[str, Any]:
    """Return the format 2 contents of a file that was loaded with FORMAT_1_GLOBALS."""
    key, state = _migrate_state(contents["state"])
    return {
        "format_version": 2,
        "fingerprint": contents["fingerprint"],
        "seconds": contents["seconds"],
        "sections": {key: {"state": state, "call_counts": {}}},
    }
