"""Sets up a model job: the environment, the model loaded once, its back end and its checkpoint."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState

from pipeline import tables
from pipeline.agents.context import RolloutContext
from pipeline.model.generation.engine import LLMEngine
from pipeline.model.generation.requests import Backend
from pipeline.model.generation.server import ServerBackend
from pipeline.model.language_model import (
    LanguageModel,
    add_adapter,
    load_adapter,
    load_hf_model,
    require_gpus,
)
from pipeline.model.settings import TrainingSettings
from pipeline.model.tokenization.tokenizer import Tokenizer
from pipeline.model.training.checkpoint import CheckpointManager
from pipeline.records import MethodSpec, Provenance, TaskSpec
from pipeline.stages.fetch_model import ModelRecord
from pipeline.stages.job import StageJob
from pipeline.stages.setup import ModelSetup

LIBRARIES = ("torch", "transformers", "peft")
BATCHES_PER_CHECKPOINT = 8


class ModelRuntime:
    def __init__(self, job: StageJob, setup: ModelSetup, training: TrainingSettings | None = None) -> None:
        """With `training` and no adapter in `setup`, the model gets a new adapter."""
        self.job, settings = job, setup.model
        torch.set_num_threads(max(1, job.request.thread_count // job.spec.process_count))
        require_gpus(job.request.gpu_count)
        if job.spec.process_count > 1:
            PartialState(cpu=not torch.cuda.is_available())  # joins the process group
        self.model_record = ModelRecord.read(setup.model_record)
        model_directory = self.model_record.locate_model(settings.path)
        tokenizer, seed = Tokenizer(model_directory), job.key.seed or 0
        self.runtime: dict[str, Any] = {name: version(name) for name in LIBRARIES}
        backend: Backend
        if settings.server:
            backend = ServerBackend(
                settings.server, settings.server.name or settings.path, tokenizer, setup.adapter
            )
            self.runtime["device"] = "server"
        else:
            hf_model = load_hf_model(settings, model_directory)
            device = torch.cuda.get_device_name() if hf_model.device.type == "cuda" else "cpu"
            self.runtime |= {"device": device, "dtype": str(hf_model.dtype).removeprefix("torch.")}
            self.runtime["threads"] = torch.get_num_threads()
            if setup.adapter:
                hf_model = load_adapter(hf_model, setup.adapter)
            elif training:
                hf_model = add_adapter(hf_model, training, seed)
            self.model = LanguageModel(hf_model, tokenizer)
            backend = LLMEngine(self.model, settings.batch_size)
        checkpoint = CheckpointManager(
            job.checkpoint_path, job.spec.fingerprint, job.spec.checkpoint_seconds, job.is_main_process
        )
        self.context = RolloutContext(
            setup.open_env(),
            setup.env.max_steps,
            tokenizer,
            seed,
            backend=backend,
            checkpoint=checkpoint,
            checkpoint_batch_size=BATCHES_PER_CHECKPOINT * settings.batch_size,
        )
        job.ready_time = time.time()

    def measure_cost(self, phase: str, tokens: int = 0, env_steps: int = 0) -> Counter[str]:
        """Return what this job has used so far, without loading the model. `phase` is collect, train or eval."""
        usage: dict[str, Any] = {
            "tokens": self.context.backend.token_count + tokens,
            "env_steps": self.context.counts["env_steps"] + env_steps,
            "seconds": self.context.checkpoint.seconds,
        }
        return Counter({f"{phase}_{name}": value for name, value in usage.items()})

    def create_provenance(
        self,
        costs: Iterable[Mapping[str, float]],
        *,
        upstream: Iterable[Path | None] = (),
        measures: Mapping[str, float] | None = None,
        used_goals: Iterable[str] = (),
        method: MethodSpec | None = None,
        **task_fields: Any,
    ) -> Provenance:
        """The cost, measures and used goals of the `upstream` tables carry over."""
        inherited = [tables.read_provenance(path) for path in upstream if path]
        total_cost: dict[str, float] = {}
        for cost in (*costs, *(provenance.cost for provenance in inherited)):
            total_cost |= {name: total_cost.get(name, 0) + value for name, value in cost.items()}
        all_measures = {
            name: value for provenance in inherited for name, value in provenance.measures.items()
        }
        all_measures |= {name: count for name, count in self.context.counts.items() if name != "env_steps"}
        return self.job.create_provenance(
            method=method or MethodSpec(),
            task=TaskSpec.from_labels(self.context.env.get_labels() | task_fields),
            cost=total_cost,
            measures=all_measures | self.context.env.get_measures() | dict(measures or {}),
            model_revision=self.model_record.revision,
            runtime=self.runtime,
            used_goals=sorted(
                {*used_goals, *(goal for provenance in inherited for goal in provenance.used_goals)}
            ),
        )
