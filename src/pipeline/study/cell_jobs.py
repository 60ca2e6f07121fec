"""Plans the jobs of cells and lifetimes. Each gets only the settings that it uses."""

from dataclasses import asdict, replace
from typing import Any

from pipeline.common.errors import InputError
from pipeline.methods.base import Method
from pipeline.methods.supervised import Supervised
from pipeline.records import CellKey
from pipeline.study.cells import Cell, Lifetime, list_cell_sizes
from pipeline.study.experience_jobs import ANNOTATION_RULES, ExperiencePlanner
from pipeline.study.fingerprints import JobOutput, PlannedJob, SettingsSubset, list_code_sources

GRID_FIELDS = frozenset({"n", "env", "model"})  # a cell's key already has their values
EVALUATION_FIELDS = frozenset({"restricted", "evaluation", "control"})


class CellPlanner(ExperiencePlanner):
    def _get_method(self, cell: Cell) -> Method:
        method, sizes = self.config.get_method(cell.method), list_cell_sizes(self.config, cell.method)
        if (sizes == [0]) != (cell.n == 0):
            names = ", ".join(f"N{n}" for n in sizes)
            raise InputError(f"'{cell.method}' has no cell N{cell.n}; the config gives it {names}")
        self.require_capabilities(cell.env, method.list_required_capabilities(), f"methods.{cell.method}")
        return method

    def _build_cell_job(
        self,
        rule: str,
        cell: Cell,
        arguments: dict[str, Any],
        file_names: dict[str, str],
        process_count: int = 1,
    ) -> PlannedJob:
        method = self._get_method(cell)
        return self.builder.build_job(
            rule,
            cell.path,
            arguments,
            {name: f"{cell.path}/{file_name}" for name, file_name in file_names.items()},
            key=CellKey(**asdict(cell)),
            sources=list_code_sources(method, method.kind),
            process_count=process_count,
        )

    def list_demonstration_files(self, env_name: str, n: int, with_validation: bool) -> list[JobOutput]:
        shards = self.list_shards(n, with_validation)
        return [self.plan_demonstrations(env_name, shard).get_output("output_path") for shard in shards]

    def _list_experience_files(self, cell: Cell) -> dict[str, list[JobOutput]]:
        """Return the shards that a cell reads, by kind of experience."""
        method = self._get_method(cell)
        needs, files = method.needs(), {}
        if needs:
            files["demonstrations"] = self.list_demonstration_files(cell.env, cell.n, method.trains)
        if "branches" in needs:
            jobs = (self.plan_branches(cell.env, cell.model, shard) for shard in self.list_shards(cell.n))
            files["branches"] = [job.get_output("output_path") for job in jobs]
        for kind in (kind for kind in ANNOTATION_RULES if kind in needs):
            branch_count = method.get_branch_count() if kind == "reflections" else None
            files[kind] = [
                self.plan_annotations(kind, cell.env, cell.model, shard, branch_count).get_output(
                    "output_path"
                )
                for shard in self.list_shards(cell.n, with_validation=kind == "thoughts")
            ]
        return files

    def _get_experience_source(self, cell: Cell) -> dict[str, Any]:
        """Return the fields of an ExperienceSource."""
        method, ancestor, charged_files = self._get_method(cell), cell, []
        while start := self._get_method(ancestor).start:
            ancestor = replace(cell, method=start)
            charged_files += [
                file for files in self._list_experience_files(ancestor).values() for file in files
            ]
        budget_source = method.get_budget_source()
        budget_job = self.plan_training(replace(cell, method=budget_source)) if budget_source else None
        return {
            "n": cell.n,
            "files": self._list_experience_files(cell),
            "charged_files": charged_files,
            "budget": budget_job and budget_job.get_output("training"),
        }

    def _plan_start(self, cell: Cell) -> PlannedJob | None:
        start = self._get_method(cell).start
        return self.plan_training(replace(cell, method=start)) if start else None

    def plan_training(self, cell: Cell) -> PlannedJob:
        if not (method := self._get_method(cell)).trains:
            raise InputError(
                f"'{cell.method}' does not train, so {cell.path} has no adapter or training table"
            )
        start = self._plan_start(cell)
        adapter = start.get_output("adapter") if start else None
        arguments = {
            "setup": self.get_model_setup(cell.env, cell.model, in_process=True, adapter=adapter),
            "method": SettingsSubset(method, GRID_FIELDS | EVALUATION_FIELDS),
            "experience_source": self._get_experience_source(cell),
            "start_training": start and start.get_output("training"),
        }
        file_names = {"adapter": "adapter", "training": "training.parquet"}
        if method.learns_online:
            file_names["checkpoints"] = "checkpoints.parquet"
        rule = "reinforce" if method.learns_online else "train"
        return self._build_cell_job(rule, cell, arguments, file_names, method.training.processes)

    def plan_buffer(self, cell: Cell) -> PlannedJob:
        if not (settings := self._get_method(cell).get_memory_settings()):
            raise InputError(f"'{cell.method}' has no memory, so {cell.path} has no buffer.parquet")
        arguments = {
            "setup": self.get_model_setup(cell.env, cell.model),
            "settings": settings,
            "experience_source": self._get_experience_source(cell),
        }
        return self._build_cell_job("distil", cell, arguments, {"buffer": "buffer.parquet"})

    def plan_evaluation(self, cell: Cell) -> PlannedJob:
        method, file_names = self._get_method(cell), {"episodes": "episodes.parquet"}
        if not method.uses_model:
            settings = SettingsSubset(method, GRID_FIELDS | {"agent", "training"})
            script_arguments = {"setup": self.get_env_setup(cell.env), "method": settings}
            return self._build_cell_job("play_script", cell, script_arguments, file_names)
        training = self.plan_training(cell) if method.trains else self._plan_start(cell)
        adapter = training.get_output("adapter") if training else None
        arguments = {
            # Restricted decoding needs every token's logits, which a server does not return.
            "setup": self.get_model_setup(
                cell.env, cell.model, in_process=method.restricted, adapter=adapter
            ),
            "method": SettingsSubset(method, GRID_FIELDS | {"training"}),
            "training": training and training.get_output("training"),
            "buffer": self.plan_buffer(cell).get_output("buffer") if "buffer" in method.needs() else None,
        }
        return self._build_cell_job("evaluate", cell, arguments, file_names)

    def plan_export(self, cell: Cell) -> PlannedJob:
        if not isinstance(method := self._get_method(cell), Supervised):
            raise InputError(f"'{cell.method}' has no fixed training set to export")
        arguments = {
            "setup": self.get_model_setup(cell.env, cell.model, in_process=True),
            "method": SettingsSubset(method, GRID_FIELDS | EVALUATION_FIELDS),
            "experience_source": self._get_experience_source(cell),
        }
        return self._build_cell_job("export", cell, arguments, {"messages": "messages.jsonl"})

    def plan_lifetime(self, lifetime: Lifetime) -> PlannedJob:
        """Every goal order starts from the adapter of the first training seed."""
        mode = self.config.get_mode(lifetime.mode)
        self.require_capabilities(lifetime.env, mode.list_required_capabilities(), f"modes.{lifetime.mode}")
        start_cell = Cell(lifetime.env, lifetime.model, mode.start, mode.n, self.config.seeds[0])
        start_method, start = self._get_method(start_cell), self.plan_training(start_cell)
        adapter = start.get_output("adapter")
        demonstrations = self.list_demonstration_files(lifetime.env, mode.n, with_validation=True)
        arguments = {
            "setup": self.get_model_setup(lifetime.env, lifetime.model, in_process=True, adapter=adapter),
            "mode": SettingsSubset(mode, frozenset({"orders"})),
            "agent": start_method.agent,
            "optimizer": start_method.training,
            "probe_split": self.config.evaluation.split,
            "start_training": start.get_output("training"),
            "experience_source": {"n": mode.n, "files": {"demonstrations": demonstrations}},
        }
        outputs = {
            name: f"{lifetime.path}/{name}.parquet" for name in ("episodes", "probe", "training", "buffer")
        }
        return self.builder.build_job(
            "live",
            lifetime.path,
            arguments,
            outputs | {"adapter": f"{lifetime.path}/adapter"},
            key=CellKey(lifetime.env, lifetime.model, lifetime.mode, mode.n, lifetime.seed),
            sources=list_code_sources(mode, mode.consolidate),
        )
