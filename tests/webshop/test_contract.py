import pytest

from pipeline.envs.webshop import SETTINGS
from tests.envs.contract import Contract


class TestWebShop(Contract):
    @pytest.fixture
    def settings(self):
        return SETTINGS(catalogue="generated")

    @pytest.fixture
    def env(self, mini_shop):
        return mini_shop
