"""Converts the data files of `bfcl-eval` to a task list with splits."""

from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import Any

from pipeline.common.errors import InputError
from pipeline.envs.bfcl import official
from pipeline.envs.bfcl.conversation import Conversation, Request
from pipeline.envs.listed import split_clusters, write_tasks

VARIANTS = ("miss_func", "miss_param", "long_context")
RETRY_REQUEST = "You have more functions now. Try my last request again."


def _get_category_files(category: str) -> tuple[Path, Path]:
    name = f"BFCL_v4_multi_turn_{category}.json"
    return official.get_data_path(name), official.get_data_path("possible_answer", name)


def _build_conversation(entry: dict[str, Any], gold_calls: list[list[str]], category: str) -> Conversation:
    added_functions = entry.get("missed_function", {})
    requests = [
        Request(
            " ".join(message["content"] for message in messages) or RETRY_REQUEST,
            calls,
            added_functions.get(str(index), []),
        )
        for index, (messages, calls) in enumerate(zip(entry["question"], gold_calls, strict=True))
    ]
    return Conversation(
        id=entry["id"],
        text=requests[0].text,
        group=entry["id"].rpartition("_")[2],  # a task and its variants have the same number
        template="+".join(sorted(entry["involved_classes"])),
        requests=requests,
        scenarios={api: entry["initial_config"].get(api, {}) for api in entry["involved_classes"]},
        long_context=category == "long_context",
    )


def _read_category(category: str) -> list[Conversation]:
    entries, answers = map(official.read_records, _get_category_files(category))
    gold_calls = {answer["id"]: answer["ground_truth"] for answer in answers}
    return [_build_conversation(entry, gold_calls[entry["id"]], category) for entry in entries]


def prepare_data(test_tasks: int, validation_tasks: int, seed: int, output_directory: Path) -> None:
    official.require_package()
    tasks = {category: _read_category(category) for category in ("base", *VARIANTS)}
    tasks_by_first_request = defaultdict(list)
    for task in tasks["base"]:
        tasks_by_first_request[task.text].append(task)
    sizes = {"test": test_tasks, "validation": validation_tasks}
    splits = split_clusters(list(tasks_by_first_request.values()), sizes, seed)
    if not all(splits.values()):
        raise InputError(
            f"test_tasks={test_tasks} and validation_tasks={validation_tasks} leave a split empty; "
            f"their sum must be less than the {len(tasks['base'])} base tasks"
        )
    test_groups = {task.group for task in splits["test"]}
    splits |= {
        category: [task for task in tasks[category] if task.group in test_groups] for category in VARIANTS
    }
    source_files = [path for category in tasks for path in _get_category_files(category)]
    labels = {"split_seed": seed, "package_version": official.VERSION}
    write_tasks(output_directory, chain(*tasks.values()), splits, source_files, **labels)
