"""Selects the variations of each split, and stores their instructions and gold paths."""

from collections.abc import Mapping
from contextlib import closing
from itertools import chain
from pathlib import Path

from pipeline.common.errors import InputError
from pipeline.common.progress import track_progress
from pipeline.common.seeds import create_rng
from pipeline.common.settings import format_suggestion
from pipeline.envs.games import GameTask
from pipeline.envs.listed import write_tasks
from pipeline.envs.scienceworld.jvm import Jvm

ELECTRICAL_TASK_KEYWORDS = ("power-component", "conductivity")


def _resolve_task_types(
    tasks: list[str] | None, ood_tasks: list[str], simplifications: str, known_types: list[str]
) -> list[str]:
    tasks = tasks or [name for name in known_types if name not in ood_tasks]
    for key, names in (("tasks", tasks), ("ood_tasks", ood_tasks)):
        for name in names:
            if name not in known_types:
                raise InputError(
                    f"{key}: unknown ScienceWorld task '{name}': {format_suggestion(name, known_types)}"
                )
            if "noElectricalAction" in simplifications and any(
                word in name for word in ELECTRICAL_TASK_KEYWORDS
            ):
                raise InputError(
                    f"{key}: '{name}' cannot be solved with the simplification noElectricalAction"
                )
    if not tasks:
        raise InputError("ood_tasks: contains every task type, so the train split is empty")
    return sorted({*tasks, *ood_tasks})


def _select_variations(
    jvm: Jvm, task_type: str, is_ood: bool, max_variations: Mapping[str, int | None]
) -> list[tuple[str, int]]:
    """Return (split, variation) pairs."""
    jvm.load_task(task_type, 0, "")
    getters = {
        "train": jvm.server.getVariationsTrain,
        "validation": jvm.server.getVariationsDev,
        "test": jvm.server.getVariationsTest,
    }
    selected = []
    for split, get_variations in ({"ood": getters["test"]} if is_ood else getters).items():
        # Consecutive variations are similar, so a prefix would be a biased sample.
        variations = list(get_variations())
        create_rng(task_type, split).shuffle(variations)
        selected += [(split, variation) for variation in variations[: max_variations[split]]]
    return selected


def prepare_data(
    tasks: list[str] | None,
    ood_tasks: list[str],
    max_variations: Mapping[str, int | None],
    simplifications: str,
    output_directory: Path,
) -> None:
    splits: dict[str, list[GameTask]] = {}
    with closing(Jvm()) as jvm:
        known_types = jvm.fetch_strings(jvm.server.getTaskNames())
        selected = [
            (task_type, split, variation)
            for task_type in _resolve_task_types(tasks, ood_tasks, simplifications, known_types)
            for split, variation in _select_variations(jvm, task_type, task_type in ood_tasks, max_variations)
        ]
        for task_type, split, variation in track_progress(selected, "finding gold paths", "goal"):
            jvm.load_task(task_type, variation, simplifications, gold_path=True)
            goal, instruction = f"{task_type}/{variation}", " ".join(jvm.server.getTaskDescription().split())
            gold_path = jvm.fetch_strings(jvm.server.getGoldActionSequence())
            splits.setdefault(split, []).append(GameTask(goal, instruction, goal, task_type, gold_path))
    write_tasks(
        output_directory, chain(*splits.values()), splits, [jvm.jar_path], simplifications=simplifications
    )
