"""The interface to `bfcl-eval`: its data, simulators and checkers. Its executor calls `eval`, and is not used."""

import json
from copy import deepcopy
from functools import cache
from importlib import import_module, metadata, resources
from pathlib import Path
from typing import Any

lazy from bfcl_eval.constants import executable_backend_config as backend_config
lazy from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import response_checker, state_checker

from pipeline.common.errors import InputError

VERSION = "2026.3.23"
INSTALL_COMMAND = f"pip install --no-deps bfcl-eval=={VERSION} mpmath"


def require_package() -> None:
    try:
        installed_version = metadata.version("bfcl-eval")
    except metadata.PackageNotFoundError as error:
        raise InputError(f"bfcl-eval is not installed: run `{INSTALL_COMMAND}`") from error
    if installed_version != VERSION:
        raise InputError(
            f"bfcl-eval {installed_version} is installed, but the tasks and checks of {VERSION} are required: "
            f"run `{INSTALL_COMMAND}`"
        )


def get_data_path(*parts: str) -> Path:
    return Path(str(resources.files("bfcl_eval")), "data", *parts)


def read_records(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@cache
def load_function_schemas(api: str) -> list[dict[str, Any]]:
    return read_records(
        get_data_path("multi_turn_func_doc", backend_config.MULTI_TURN_FUNC_DOC_FILE_MAPPING[api])
    )


def create_simulator(api: str, scenario: dict[str, Any], long_context: bool) -> object:
    instance = getattr(import_module(backend_config.CLASS_FILE_PATH_MAPPING[api]), api)()
    if api not in backend_config.STATELESS_CLASSES:
        instance._load_scenario(deepcopy(scenario), long_context=long_context)
    return instance


def check_state(instances: dict[str, object], gold_instances: dict[str, object]) -> bool:
    return state_checker(instances, gold_instances)["valid"]


def check_responses(responses: list[str], gold_responses: list[str]) -> bool:
    """Return whether `responses` includes all of `gold_responses`."""
    return response_checker(responses, gold_responses, turn_index=0)["valid"]
