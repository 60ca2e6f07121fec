import subprocess
import sys

import pytest

import pipeline
from pipeline.envs.checker import check_env
from pipeline.importers import read_episodes


def test_public_names_resolve_to_their_definitions():
    assert [getattr(pipeline, name) for name in pipeline.__all__] == [check_env, read_episodes]


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'missing'"):
        _ = pipeline.missing


def test_import_without_gymnasium_loads_no_submodule():
    code = (
        "import sys; sys.modules['gymnasium'] = None; import pipeline; "
        "print([name for name in sys.modules if name.startswith('pipeline')])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['pipeline']\n"
