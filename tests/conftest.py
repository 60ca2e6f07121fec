"""Shared fixtures.

Slow imports are inside the fixtures: pytest reads every global of this module, which would trigger a lazy import.
"""

import os

import pytest

pytest.register_assert_rewrite("tests.envs.contract")

os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def model_directories(tmp_path_factory):
    from tests.tiny import write_model

    return {name: write_model(tmp_path_factory.mktemp(name), name) for name in ("llama", "qwen")}


@pytest.fixture(params=["llama", "qwen"])
def any_model_directory(request, model_directories):
    return model_directories[request.param]


@pytest.fixture(scope="session")
def llama_directory(model_directories):
    return model_directories["llama"]


@pytest.fixture(scope="session")
def mini_shop(tmp_path_factory):
    from pipeline.envs.webshop import SETTINGS

    settings = SETTINGS(catalogue="generated", products=60, view="compact")
    data_directory = tmp_path_factory.mktemp("shop") / "data"
    settings.prepare(None, data_directory)
    return settings.open(data_directory)
