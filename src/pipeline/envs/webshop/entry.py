"""The config entry of a WebShop environment: its fields, connected to the code that prepares and opens it."""

from pathlib import Path

from pipeline.envs.base import TextEnv
from pipeline.envs.webshop.download import download_source_file, get_checksum
from pipeline.envs.webshop.settings import WebShopFields
lazy from pipeline.envs.webshop.env import WebShop
lazy from pipeline.envs.webshop.prepare import prepare_data


class WebShopSettings(WebShopFields):
    @classmethod
    def get_download_checksum(cls, path: Path) -> str | None:
        return get_checksum(path.name)

    @classmethod
    def download(cls, path: Path) -> None:
        download_source_file(path)

    def prepare(self, data_dir: Path | None, output_directory: Path) -> None:
        prepare_data(self, self.locate_files(data_dir), output_directory)

    def open(self, directory: Path, goal_split: str = "train") -> TextEnv:
        return WebShop(self, directory, goal_split)
