"""The benchmarks' inputs: the study's demonstrations, and the adapter from which its lifetimes start."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch

from benchmarks.harness import Options
from pipeline.agents.context import RolloutContext
from pipeline.experience.collection import Experience
from pipeline.model.language_model import load_adapter, load_hf_model, select_dtype
from pipeline.model.settings import ModelSettings
from pipeline.model.tokenization.tokenizer import Tokenizer
from pipeline.model.training.checkpoint import CheckpointManager
from pipeline.stages.experience_source import ExperienceSource
from pipeline.stages.fetch_model import ModelRecord
from pipeline.study.cells import Cell, list_shard_names
from pipeline.study.config import Config

RESULTS = Path("results")


@dataclass
class Workload:
    options: Options

    @cached_property
    def config(self) -> Config:
        return self.options.load_config()

    @property
    def model_settings(self) -> ModelSettings:
        return self.config.get_model(self.config.model[0])

    @property
    def dtype(self) -> torch.dtype:
        return select_dtype(self.model_settings.dtype)

    @property
    def method(self) -> Any:
        return self.config.get_method(self.config.lifetime.start)

    @property
    def adapter_directory(self) -> Path:
        config = self.config
        cell = Cell(config.env, config.model[0], config.lifetime.start, config.lifetime.n, config.seeds[0])
        return RESULTS / cell.path / "adapter"

    @property
    def model_directory(self) -> Path:
        record = ModelRecord.read(RESULTS / "models" / f"{self.config.model[0]}.json")
        return record.locate_model(self.model_settings.path)

    def build_inputs(self) -> Self:
        self.options.run_snakemake(str(self.adapter_directory))
        return self

    def load_experience(self, count: int) -> Experience:
        """`count` is capped at the adapter's N, since only those demonstrations exist."""
        config, count = self.config, min(count, self.config.lifetime.n)
        directories = {"demonstrations": RESULTS / config.env / "expert"}
        if "thoughts" in self.method.needs():
            directories["thoughts"] = RESULTS / config.env / config.model[0] / "experience/thoughts"
        shards = list_shard_names(count, config.demonstrations.shard_size)
        files = {
            kind: [directory / f"{shard}.parquet" for shard in shards]
            for kind, directory in directories.items()
        }
        return ExperienceSource(n=count, files=files).load().experience

    def load_model(self, with_adapter: bool = True) -> Any:
        torch.set_num_threads(self.config.threads or torch.get_num_threads())
        hf_model = load_hf_model(self.model_settings, self.model_directory)
        return load_adapter(hf_model, self.adapter_directory).eval() if with_adapter else hf_model

    def load_tokenizer(self) -> Tokenizer:
        return Tokenizer(self.model_directory)

    def create_context(self, backend: Any = None) -> RolloutContext:
        env_settings = self.config.get_env(self.config.env)
        return RolloutContext(
            env_settings.open(RESULTS / self.config.env / "data"),
            env_settings.max_steps,
            self.load_tokenizer(),
            backend=backend,
            checkpoint=CheckpointManager(Path("unused.checkpoint"), "", 0, is_main_process=False),
        )
