from pathlib import Path

import pytest

from pipeline.envs.webshop import SETTINGS
from tests.webshop.catalogues import REAL_DATA_DIRECTORY, write_sample_catalogue


def prepare_env_factory(data_dir: Path | None, directory: Path, **entry):
    """Prepare the data once, and return a function that opens a new environment on each call."""
    SETTINGS(**entry).prepare(data_dir, directory)
    return lambda view="text", **overrides: SETTINGS(**entry, **overrides, view=view).open(directory)


@pytest.fixture(scope="session")
def real_data_directory():
    if not REAL_DATA_DIRECTORY.is_dir():
        pytest.skip(f"no real data in {REAL_DATA_DIRECTORY}")
    return REAL_DATA_DIRECTORY


@pytest.fixture(scope="session")
def open_real_env(real_data_directory, tmp_path_factory):
    return prepare_env_factory(real_data_directory, tmp_path_factory.mktemp("real"))


@pytest.fixture(scope="session")
def open_generated_env(tmp_path_factory):
    return prepare_env_factory(None, tmp_path_factory.mktemp("generated"), catalogue="generated")


@pytest.fixture(scope="session")
def open_sample_env(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    return prepare_env_factory(write_sample_catalogue(directory), directory / "prepared", tagger="words")


@pytest.fixture
def isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"
