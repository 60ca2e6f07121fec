"""Plans the jobs that come before any cell: environments, models, demonstrations and their annotations."""

from functools import cache
from pathlib import Path
from typing import Any

from pipeline.common.errors import InputError
from pipeline.envs.base import Capability
from pipeline.importers import list_source_files
from pipeline.records import AnnotationKind, CellKey
from pipeline.stages.fetch_model import list_model_files
from pipeline.study.cells import list_shard_names
from pipeline.study.config import Config
from pipeline.study.fingerprints import (
    JobBuilder,
    JobOutput,
    PlannedJob,
    SettingsSubset,
    SourceFiles,
    Unhashed,
    list_code_sources,
)

VALIDATION_SHARD = "validation"
ANNOTATION_RULES: dict[AnnotationKind, str] = {
    "thoughts": "think",
    "reflections": "reflect",
    "rationales": "rationalize",
}


class ExperiencePlanner:
    def __init__(self, config: Config, builder: JobBuilder) -> None:
        self.config = config
        self.builder = builder
        for name in dir(self):  # cells share their upstream jobs, so each is planned once
            if name.startswith("plan_"):
                setattr(self, name, cache(getattr(self, name)))

    def require_capabilities(self, env_name: str, required: set[Capability], config_key: str) -> None:
        if missing := required - self.config.get_env(env_name).capabilities:
            raise InputError(
                f"{config_key} needs an environment with {' and '.join(sorted(missing))}, "
                f"which envs.{env_name} does not support"
            )

    def plan_env_data(self, env_name: str) -> PlannedJob:
        env, data_dir = self.config.get_env(env_name), self.config.data_dir
        sources = list_code_sources(env, env.kind)
        for path in env.list_source_files(data_dir):
            sources.paths.append(path)
            is_downloadable = path.parent == Path("data", env.kind) and not path.exists()
            if is_downloadable and (checksum := env.get_download_checksum(path)):
                sources.expected_hashes[path] = checksum
        arguments = {
            "env": env.get_data_settings(),
            "data_dir": Unhashed(data_dir),
            "downloads": Unhashed(list(sources.expected_hashes)),
        }
        outputs = {"output_directory": f"{env_name}/data"}
        return self.builder.build_job("prepare_env", env_name, arguments, outputs, sources=sources)

    def plan_model(self, model_name: str) -> PlannedJob:
        model = self.config.get_model(model_name)
        return self.builder.build_job(
            "fetch_model",
            f"models/{model_name}",
            {"path": model.path, "revision": model.revision},
            {"record_path": f"models/{model_name}.json"},
            key=CellKey(model=model_name),
            sources=SourceFiles(list_model_files(Path(model.path).expanduser())),
        )

    def get_env_setup(self, env_name: str) -> dict[str, Any]:
        """Return the fields of an EnvSetup."""
        env_data = self.plan_env_data(env_name).get_output("output_directory")
        return {"env": self.config.get_env(env_name), "env_data": env_data}

    def get_model_setup(
        self, env_name: str, model_name: str, *, in_process: bool = False, adapter: JobOutput | None = None
    ) -> dict[str, Any]:
        """Return the fields of a ModelSetup. `in_process` ignores the model's server."""
        return self.get_env_setup(env_name) | {
            "model": SettingsSubset(
                self.config.get_model(model_name), frozenset({"server"} if in_process else ())
            ),
            "model_record": self.plan_model(model_name).get_output("record_path"),
            "adapter": adapter,
        }

    def list_shards(self, n: int, with_validation: bool = False) -> list[str]:
        return (
            list_shard_names(n, self.config.demonstrations.shard_size) + [VALIDATION_SHARD] * with_validation
        )

    def plan_demonstrations(self, env_name: str, shard: str) -> PlannedJob:
        settings = self.config.demonstrations
        source = None if shard == VALIDATION_SHARD else settings.source
        if not source:
            self.require_capabilities(env_name, {"expert"}, "demonstrations")
        start, stop = (-settings.validation, 0) if shard == VALIDATION_SHARD else map(int, shard.split("-"))
        source_files = list_source_files(Path(source)) if source else []
        arguments = {
            "setup": self.get_env_setup(env_name),
            "source": Unhashed(source) if source_files else source,
            "seed": settings.seed,
            "start": start,
            "stop": stop,
        }
        name = f"{env_name}/expert/{shard}"
        return self.builder.build_job(
            "demonstrate",
            name,
            arguments,
            {"output_path": f"{name}.parquet"},
            key=CellKey(env_name),
            sources=SourceFiles(source_files),
        )

    def plan_expert_evaluation(self, env_name: str) -> PlannedJob:
        self.require_capabilities(env_name, {"expert"}, "expert/evaluation.parquet")
        name = f"{env_name}/expert/evaluation"
        arguments = {"setup": self.get_env_setup(env_name), "evaluation": self.config.evaluation}
        key = CellKey(env_name, method="expert")
        return self.builder.build_job("ceiling", name, arguments, {"episodes": f"{name}.parquet"}, key=key)

    def _plan_shard(
        self, rule: str, directory: str, env_name: str, model_name: str, shard: str, **arguments: Any
    ) -> PlannedJob:
        name = f"{env_name}/{model_name}/experience/{directory}/{shard}"
        arguments["demonstrations"] = self.plan_demonstrations(env_name, shard).get_output("output_path")
        key = CellKey(env_name, model_name)
        return self.builder.build_job(rule, name, arguments, {"output_path": f"{name}.parquet"}, key=key)

    def plan_branches(self, env_name: str, model_name: str, shard: str) -> PlannedJob:
        self.require_capabilities(env_name, {"branching"}, "rollouts")
        setup, settings = self.get_model_setup(env_name, model_name), self.config.rollouts
        return self._plan_shard(
            "explore", "branches", env_name, model_name, shard, setup=setup, settings=settings
        )

    def plan_annotations(
        self, kind: AnnotationKind, env_name: str, model_name: str, shard: str, branch_count: int | None
    ) -> PlannedJob:
        """`branch_count` applies to reflections only."""
        settings = getattr(self.config, kind)
        arguments = {
            "setup": self.get_model_setup(env_name, settings.writer or model_name),
            "settings": settings,
        }
        directory: str = kind
        if kind == "reflections":
            arguments["branch_count"] = branch_count = branch_count or self.config.rollouts.k
            arguments["branches"] = self.plan_branches(env_name, model_name, shard).get_output("output_path")
            directory = f"{kind}/k{branch_count}"
        return self._plan_shard(ANNOTATION_RULES[kind], directory, env_name, model_name, shard, **arguments)
