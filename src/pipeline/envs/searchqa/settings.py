"""The config entry of a SearchQA environment."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from pipeline.common.settings import Settings
from pipeline.envs.base import EnvSettings, TextEnv
from pipeline.envs.searchqa.sources import CHECKSUMS, FULL_FILES, SAMPLE_FILES, download_source
lazy from pipeline.envs.searchqa.env import SearchQAEnv
lazy from pipeline.envs.searchqa.prepare import prepare_data

DEFAULT_DATA_DIR = Path("data/searchqa")


class QuestionFiles(Settings):
    train: Path
    validation: Path | None = Field(None, description="Default: 10% of `train`, and 500 at most")
    test: Path | None = Field(None, description="Default: 30% of `train`, and 2,000 at most")
    ood: Path | None = Field(None, description="Out-of-domain questions")


class SearchQASettings(EnvSettings):
    play_only = {"hits", "passage_words", "max_steps"}

    kind: str = "searchqa"
    max_steps: int = Field(8, ge=2, description="Maximum turns per episode, including the answer")
    questions: Literal["full", "sample"] | QuestionFiles = Field(
        "full", description="MuSiQue and HotpotQA, 100 questions of each, or your own files"
    )
    corpus: Path | None = Field(None, description="Passages to search. Default: those of all questions")
    seed: int = Field(0, ge=0, description="Random seed of the splits that have no file")
    hits: int = Field(3, ge=1, description="Passages per results page")
    passage_words: int | None = Field(100, ge=5, description="Words shown per passage; null shows all")

    def resolve_files(self, data_dir: Path | None) -> dict[str, Path]:
        """Return the question file of each split, and the corpus file under the key "corpus"."""
        if isinstance(self.questions, QuestionFiles):
            files = dict(self.questions)
        else:
            names = FULL_FILES if self.questions == "full" else SAMPLE_FILES
            files = {split: (data_dir or DEFAULT_DATA_DIR) / name for split, name in names.items()}
        return {key: path.expanduser() for key, path in (files | {"corpus": self.corpus}).items() if path}

    def list_source_files(self, data_dir: Path | None) -> list[Path]:
        return list(self.resolve_files(data_dir).values())

    @classmethod
    def get_download_checksum(cls, path: Path) -> str | None:
        return CHECKSUMS.get(path.name)

    @classmethod
    def download(cls, path: Path) -> None:
        download_source(path)

    def prepare(self, data_dir: Path | None, output_directory: Path) -> None:
        prepare_data(self.resolve_files(data_dir), self.seed, output_directory)

    def open(self, directory: Path) -> TextEnv:
        return SearchQAEnv(directory, self.hits, self.passage_words)
