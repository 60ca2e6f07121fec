import pytest

from tests.analysis.synthetic import write_study
from tests.reports.site import build_site


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """Every page of a study with all families, in a directory whose name has spaces and glob characters."""
    root = tmp_path_factory.mktemp("site") / "my results [1]"
    return build_site(root, **write_study(root))
