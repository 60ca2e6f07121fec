"""The typed config, and `load_config`, which builds it from the user's values and the files that they extend.

Loading checks every key and type. Whether a method or mode can run is checked when a target asks for it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    PrivateAttr,
    StringConstraints,
    ValidationError,
    model_validator,
)

from pipeline.agents.settings import AgentSettings
from pipeline.common.errors import InputError
from pipeline.common.settings import Settings, merge_configs
from pipeline.envs.base import EnvSettings, Evaluation
from pipeline.envs.kinds import AnyEnv
from pipeline.experience.annotations import WriterSettings
from pipeline.experience.branches import RolloutSettings
from pipeline.experience.demonstrations import DemonstrationSettings
from pipeline.experience.reflections import ReflectionSettings
from pipeline.lifetimes.base import AnyMode, Mode
from pipeline.methods.base import AnyMethod, Method
from pipeline.model.settings import ModelSettings, TrainingSettings
from pipeline.study.config_entries import expand_entries
from pipeline.study.config_errors import (
    ConfigError,
    KeyPath,
    convert_validation_error,
    create_reference_error,
    find_error_source,
    validate_acyclic,
    validate_reference,
)
from pipeline.study.config_files import (
    BASE_FILE,
    DEFAULT_STUDY_FILE,
    UNNAMED_SOURCE,
    ConfigLayer,
    read_inherited_layers,
    read_layer,
)

type EntrySection = Literal["methods", "modes"]

NAME = r"[A-Za-z0-9][\w.+-]*"

# The workflow's own directories under results/, which a directory named after an entry would collide with.
_WORKFLOW_NAMES = {"data", "expert", "experience", "exports", "imported", "lifetime", "models"}
RESERVED_NAMES = {
    "envs": _WORKFLOW_NAMES | {"displaced", "format1", "published"},
    "models": _WORKFLOW_NAMES,
    "methods": _WORKFLOW_NAMES,
}

# In the built-in studies, a name that is both a method and a mode needs no prefix.
DEFAULT_SECTIONS: dict[str, EntrySection] = {
    "scaling": "methods",
    "prompted": "methods",
    "early_experience": "methods",
    "rl": "methods",
    "cer": "methods",
    "design_a": "methods",
    "lifetime": "modes",
    "more_lifetimes": "modes",
    "other": "methods",
}

Name = Annotated[str, StringConstraints(pattern=f"^{NAME}$")]
OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
UserPath = Annotated[Path, BeforeValidator(lambda value: Path(str(value)).expanduser())]


@dataclass(frozen=True)
class StudyEntries:
    methods: list[str]
    modes: list[str]


class PublishSettings(Settings):
    folder: UserPath = Path("results/published")
    studies: list[Name] | None = Field(None, description="Studies to run beside `scaling`; null runs all")


class Config(Settings):
    """`methods` and `modes` hold every entry, runnable or not; `get_method` and `get_mode` check theirs."""

    extends: str | None = Field(None, description="The preset or file whose values this one overrides")
    env: Name
    model: Annotated[list[Name], OneOrMany] = Field(min_length=1, description="One, or several to compare")
    n: Annotated[list[PositiveInt], OneOrMany] = Field(min_length=1, description="Demonstrations per cell")
    seeds: Annotated[list[NonNegativeInt], OneOrMany] = Field([0], min_length=1, description="Training seeds")
    orders: Annotated[list[NonNegativeInt], OneOrMany] = Field(
        [0], min_length=1, description="Seeds of each lifetime's goal order"
    )
    studies: dict[Name, list[Name]] = Field(description="Named lists of methods and modes")
    included_studies: dict[Name, list[Name]] = Field(
        {}, description="Studies that a study's target also runs"
    )
    data_dir: UserPath | None = Field(None, description="A directory with the benchmark's files")
    episodes: UserPath | None = Field(None, description="Logs to analyse under results/imported")
    publish: PublishSettings = PublishSettings()
    threads: int | None = Field(None, ge=1, description="Threads per model job; half of the cores by default")
    checkpoint_seconds: float = Field(120, ge=0, description="Interval between a job's checkpoints")

    envs: dict[Name, AnyEnv]
    models: dict[Name, ModelSettings]
    demonstrations: DemonstrationSettings = DemonstrationSettings()
    thoughts: WriterSettings = WriterSettings()
    rollouts: RolloutSettings = RolloutSettings()
    reflections: ReflectionSettings = ReflectionSettings()
    rationales: WriterSettings = WriterSettings()
    agent: AgentSettings = AgentSettings()
    training: TrainingSettings = TrainingSettings()
    evaluation: Evaluation = Evaluation()
    methods: dict[Name, AnyMethod]
    lifetime: AnyMode
    modes: dict[Name, AnyMode]

    _source: str = PrivateAttr(UNNAMED_SOURCE)  # the file that error messages name

    def get_env(self, name: str) -> EnvSettings:
        with self._raise_as_input_error():
            validate_reference((), name, "envs", self.envs)
        return self.envs[name]

    def get_model(self, name: str) -> ModelSettings:
        with self._raise_as_input_error():
            validate_reference((), name, "models", self.models)
        return self.models[name]

    def get_method(self, name: str) -> Method:
        """Return a method. Raise InputError unless it and the methods that it depends on are runnable."""
        with self._raise_as_input_error():
            validate_reference((), name, "methods", self.methods)
            self._validate_method(name)
        return self.methods[name]

    def get_mode(self, name: str) -> Mode:
        """Return a lifetime mode. Raise InputError unless it and its start are runnable."""
        with self._raise_as_input_error():
            validate_reference((), name, "modes", self.modes)
            mode = self.modes[name]
            validate_reference(("modes", name, "control"), mode.control, "modes", self.modes)
            _validate_runnable(("modes", name), mode)
            self._validate_dependency(("modes", name, "start"), mode.start)
        return mode

    def list_models(self, method: Method) -> list[str]:
        return [method.model] if method.model else self.model

    def resolve_study(self, name: str) -> StudyEntries:
        """Return the entries of a study and of the studies that it includes, without their controls."""
        with self._raise_as_input_error():
            validate_reference((), name, "studies", self.studies)
        study_names = [name]
        for study_name in study_names:  # grows while it is iterated
            study_names += [
                other for other in self.included_studies.get(study_name, []) if other not in study_names
            ]
        entries = dict.fromkeys(
            self._resolve_entry(study_name, reference)
            for study_name in reversed(study_names)
            for reference in self.studies[study_name]
        )
        return StudyEntries(
            methods=[entry_name for section, entry_name in entries if section == "methods"],
            modes=[entry_name for section, entry_name in entries if section == "modes"],
        )

    def list_published_studies(self) -> list[str]:
        names = self.studies if self.publish.studies is None else self.publish.studies
        return list(dict.fromkeys(["scaling", *names]))

    @contextmanager
    def _raise_as_input_error(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            raise InputError(f"{self._source}: {error}") from None

    def _resolve_entry(self, study_name: str, reference: str) -> tuple[EntrySection, str]:
        """Return the section and the name of an entry written as `NAME`, `methods.NAME` or `modes.NAME`."""
        key_path = ("studies", study_name)
        sections: dict[EntrySection, Mapping[str, Any]] = {"methods": self.methods, "modes": self.modes}
        matching_sections = [section for section, entries in sections.items() if reference in entries]
        if len(matching_sections) == 1:
            return matching_sections[0], reference
        if matching_sections and study_name in DEFAULT_SECTIONS:
            return DEFAULT_SECTIONS[study_name], reference
        if matching_sections:
            cause = (
                f"'{reference}' is both a method and a mode: write methods.{reference} or modes.{reference}"
            )
            raise ConfigError(key_path, cause)
        prefix, _, name = reference.partition(".")
        for section, entries in sections.items():
            if prefix == section:
                validate_reference(key_path, name, section, entries)
                return section, name
        raise create_reference_error(key_path, reference, "methods or modes", {*self.methods, *self.modes})

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        validate_reference(("env",), self.env, "envs", self.envs)
        for name in self.model:
            validate_reference(("model",), name, "models", self.models)
        for section in ("thoughts", "reflections", "rationales"):
            validate_reference((section, "writer"), getattr(self, section).writer, "models", self.models)
        for section, reserved_names in RESERVED_NAMES.items():
            for name in sorted(reserved_names.intersection(getattr(self, section))):
                raise ConfigError(
                    (section, name),
                    "the name is reserved for a directory under results/; "
                    f"reserved names: {', '.join(sorted(reserved_names))}",
                )
        return self

    @model_validator(mode="after")
    def _validate_studies(self) -> Self:
        for name in self.publish.studies or []:
            validate_reference(("publish", "studies"), name, "studies", self.studies)
        for study_name, included_names in self.included_studies.items():
            for name in (study_name, *included_names):
                validate_reference(("included_studies", study_name), name, "studies", self.studies)
        sections = {
            study_name: {self._resolve_entry(study_name, reference)[0] for reference in references}
            for study_name, references in self.studies.items()
        }
        if "methods" not in sections.get("scaling", ()):
            cause = f"expected at least one method, found {self.studies.get('scaling')}"
            raise ConfigError(("studies", "scaling"), cause)
        return self

    def _validate_method(self, name: str, dependents: tuple[str, ...] = ()) -> None:
        method, key_path = self.methods[name], ("methods", name)
        validate_reference((*key_path, "env"), method.env, "envs", self.envs)
        validate_reference((*key_path, "model"), method.model, "models", self.models)
        validate_reference((*key_path, "control"), method.control, "methods", self.methods)
        # A kind's default control applies only where the reports find a cell to pair with.
        if method.control and "control" in method.model_fields_set:
            self._validate_control((*key_path, "control"), method, method.control)
        if (branch_count := method.get_branch_count() or 0) > self.rollouts.k:
            raise ConfigError(
                (*key_path, "k"),
                f"k={branch_count} exceeds rollouts.k={self.rollouts.k}, the number of alternatives collected",
            )
        _validate_runnable(key_path, method)
        for key, dependency in (("start", method.start), ("budget", method.get_budget_source())):
            if dependency is not None:
                self._validate_dependency((*key_path, key), dependency, (*dependents, name))

    def _validate_dependency(self, key_path: KeyPath, name: str, dependents: tuple[str, ...] = ()) -> None:
        """Check the method whose adapter or update count is used by the entry at `key_path`."""
        validate_reference(key_path, name, "methods", self.methods)
        if not self.methods[name].trains:
            raise ConfigError(key_path, f"expected a method that trains an adapter, found '{name}'")
        validate_acyclic(key_path, name, dependents)
        self._validate_method(name, dependents)

    def _validate_control(self, key_path: KeyPath, method: Method, control_name: str) -> None:
        method_setup, control_setup = (
            f"env={entry.env or self.env}, model={self.list_models(entry)}, split={entry.evaluation.split}"
            for entry in (method, self.methods[control_name])
        )
        if method_setup != control_setup:
            raise ConfigError(
                key_path,
                f"a control needs the same env, model and split: the method has {method_setup}; "
                f"'{control_name}' has {control_setup}",
            )


def _validate_runnable(key_path: KeyPath, entry: Method | Mode) -> None:
    try:
        entry.check_runnable()
    except ValueError as error:
        raise ConfigError(key_path, str(error)) from error


def load_config(overrides: Mapping[str, Any], config_files: Sequence[Path] = ()) -> Config:
    """Merge `overrides` over the files that they extend, or over the default study, and validate the result.

    `overrides` is Snakemake's `config`, which already holds the values of `config_files`. The files are
    needed only to resolve a relative `extends` and to name the source of an error.
    """
    config_files = [Path(path) for path in config_files]
    default_source = str(config_files[-1]) if config_files else UNNAMED_SOURCE
    inherited_layers = read_inherited_layers(overrides, config_files)
    values = merge_configs(*(layer.values for layer in inherited_layers), overrides)
    try:
        config = Config.model_validate(expand_entries(values))
    except ValidationError as error:
        errors = convert_validation_error(error)
    except ConfigError as error:
        errors = [error]
    else:
        config._source = default_source
        return config
    user_layers = [
        *(layer for layer in inherited_layers if layer.path not in (BASE_FILE, DEFAULT_STUDY_FILE)),
        ConfigLayer(None, overrides),
        *map(read_layer, config_files),
    ]
    raise InputError(
        "\n".join(
            f"{find_error_source(error, user_layers, values) or default_source}: {error}" for error in errors
        )
    )
