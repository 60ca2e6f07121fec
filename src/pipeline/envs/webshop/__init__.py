"""WebShop (Yao et al., 2022), in process. See docs/webshop.md."""

from pipeline.envs.webshop.entry import WebShopSettings
from pipeline.envs.webshop.factory import make

SETTINGS = WebShopSettings
VERSION = 1  # raise it when prepared data, transitions or rewards change

__all__ = ["SETTINGS", "make"]
