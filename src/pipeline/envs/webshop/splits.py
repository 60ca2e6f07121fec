"""Assigns goals to the train, validation and test splits."""

import json
from pathlib import Path

import numpy as np

from pipeline.common.errors import InputError
from pipeline.common.texts import read_text
from pipeline.envs.webshop.goals import parse_goal_id

SPLIT_PRIORITY = ("test", "validation", "train")  # a goal in two splits stays in the earlier one
TEST_FRACTION, VALIDATION_FRACTION = 0.25, 0.1
MAX_HELD_OUT_PRODUCTS = 500  # per split
MAX_VALIDATION_GOALS = 200  # if there is no validation id file
OFFICIAL_BOUNDARIES = [500, 1500]


def read_goal_ids(path: Path, goal_count: int) -> np.ndarray:
    """Read a JSON list, or one entry per line. An entry is an id, a position or `{"item_id": id}`."""
    try:
        text = read_text(path)
        if path.suffix.lower() == ".json":
            unit, entries = "entry", json.loads(text)
        else:
            unit, entries = "line", text.splitlines()
    except ValueError as error:
        raise InputError(f"{path}: not a list of goal ids in UTF-8 ({error})") from error
    if not isinstance(entries, list):
        raise InputError(f"{path}: expected a JSON list of goal ids")
    positions = []
    for number, entry in enumerate(entries, 1):
        try:
            if unit == "line":
                if not entry.strip():
                    continue
                entry = json.loads(entry) if entry.lstrip()[0] in '{"' else entry
            positions.append(
                parse_goal_id(entry.get("item_id", entry) if isinstance(entry, dict) else entry, goal_count)
            )
        except ValueError as error:
            raise InputError(f"{path}, {unit} {number}: {error}") from error
    if not positions:
        raise InputError(f"{path}: lists no goal ids")
    return np.array(list(dict.fromkeys(positions)))


def _split_by_product(table: np.ndarray) -> list[np.ndarray]:
    """Products are ordered by a hash of the asin, so the split does not depend on a seed."""
    products, ranks = np.unique(table["asin_key"], return_inverse=True)
    sizes = [
        min(int(np.ceil(fraction * len(products))), MAX_HELD_OUT_PRODUCTS)
        for fraction in (TEST_FRACTION, VALIDATION_FRACTION)
    ]
    parts = np.digitize(ranks, np.cumsum(sizes))
    return [np.flatnonzero(parts == part) for part in range(len(SPLIT_PRIORITY))]


def _split_by_id_files(table: np.ndarray, files: dict[str, Path]) -> list[np.ndarray]:
    positions_by_split = {
        name: read_goal_ids(files[name], len(table)) for name in SPLIT_PRIORITY if name in files
    }
    text_keys = table["text_key"]
    if "validation" not in positions_by_split:
        unlisted = np.flatnonzero(
            ~np.isin(text_keys, text_keys[np.concatenate(list(positions_by_split.values()))])
        )
        candidates = unlisted if len(unlisted) else positions_by_split.get("train", unlisted)
        validation_count = min(int(np.ceil(VALIDATION_FRACTION * len(candidates))), MAX_VALIDATION_GOALS)
        positions_by_split["validation"] = candidates[:validation_count]
    if "train" not in positions_by_split:
        positions_by_split["train"] = np.setdiff1d(
            np.arange(len(table)), np.concatenate(list(positions_by_split.values()))
        )
    return [positions_by_split[name] for name in SPLIT_PRIORITY]


def _interleave_groups(groups: np.ndarray) -> np.ndarray:
    """Return the permutation that takes the first member of every group, then the second, and so on."""
    group_order = np.argsort(groups, kind="stable")
    ranks_in_group = np.empty(len(groups), dtype=np.int64)
    sorted_groups = groups[group_order]
    ranks_in_group[group_order] = np.arange(len(groups)) - np.searchsorted(sorted_groups, sorted_groups)
    # Break ties by group hash. Ordering by first occurrence would favor groups with many goals.
    return np.lexsort((groups, ranks_in_group))


def split_goals(table: np.ndarray, rule: str, files: dict[str, Path]) -> tuple[dict[str, np.ndarray], int]:
    """Return each split's positions, and the count removed because an earlier split has their instruction."""
    if rule.startswith("products"):
        parts = _split_by_product(table)
    elif rule == "official":
        parts = np.split(np.arange(len(table)), OFFICIAL_BOUNDARIES)
    else:
        parts = _split_by_id_files(table, files)
    splits, removed_count = {}, 0
    held_out_keys = table["text_key"][:0]
    agentgym_positions = read_goal_ids(files["agentgym"], len(table)) if "agentgym" in files else None
    for name, positions in zip(SPLIT_PRIORITY, parts, strict=True):
        kept_positions = positions[~np.isin(table["text_key"][positions], held_out_keys)]
        if not len(kept_positions):
            raise InputError(
                f"{files.get(name, f'split: {rule}')} leaves no {name} goal that is not held out already: "
                f"this catalogue has {len(table)} goals of this kind"
            )
        removed_count += len(positions) - len(kept_positions)
        held_out_keys = np.concatenate([held_out_keys, table["text_key"][kept_positions]])
        splits[name] = kept_positions[_interleave_groups(table["asin_key"][kept_positions])]
        if name == "test" and agentgym_positions is not None:  # two test sets may overlap
            held_out_keys = np.concatenate([held_out_keys, table["text_key"][agentgym_positions]])
            splits["agentgym"] = agentgym_positions[_interleave_groups(table["asin_key"][agentgym_positions])]
    return splits, removed_count
