"""The fields of a WebShop config entry, and the source files that they name."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from pipeline.common.settings import Settings
from pipeline.envs.base import EnvSettings
from pipeline.envs.capabilities import Capability

DATA_DIR = Path("data/webshop")
CATALOGUE_FILES = {
    "small": {"products": "items_shuffle_1000.json", "attributes": "items_ins_v2_1000.json"},
    "full": {"products": "items_shuffle.json", "attributes": "items_ins_v2.json"},
    "generated": {},
}
HUMAN_FILE = "items_human_ins.json"
AGENTGYM_FILES = {"train": "agentgym_webshop_train.json", "test": "agentgym_webshop_test.json"}
DEFAULT_GENERATED_PRODUCT_COUNT = 600


class IdFiles(Settings):
    """A split given as lists of goal ids."""

    test: Path
    validation: Path | None = Field(None, description="Default: up to 200 goals that no list names")
    train: Path | None = Field(None, description="Default: every goal that is not held out")


class WebShopFields(EnvSettings):
    """Abstract: `entry.WebShopSettings` adds `prepare` and `open`, whose modules import this one."""

    play_only = {"view", "title_words", "option_clicks", "marks", "expert", "max_steps"}

    kind: str = "webshop"
    catalogue: Literal["generated", "small", "full"] = Field(
        "small", description="Generated from `seed`, the real 1,000 products, or all 1.18 million"
    )
    products: int | None = Field(
        None, ge=10, description="Size of a generated catalogue (600), or the first N products of a real one"
    )
    seed: int = Field(
        0, ge=0, description="Seeds a generated catalogue, and prices that `goals` does not fix"
    )
    goals: Literal["agentgym", "word2world", "verl-agent", "human"] | None = Field(
        None, description="The goal order. Default: human on the full catalogue, else agentgym"
    )
    split: Literal["products", "agentgym", "products+agentgym", "official"] | IdFiles = Field(
        "products", description="Held-out products, AgentGym's ids, both, WebShop's positions, or id files"
    )
    tagger: Literal["spacy", "words"] | None = Field(
        None, description="Extracts title nouns. Default: words for a generated catalogue, else spacy"
    )
    view: Literal["text", "text_rich", "react", "compact"] = Field("text", description="Page format")
    title_words: int = Field(5, ge=1, description="Words of a title in the compact view's results")
    option_clicks: Literal["line", "shown", "hidden"] = Field(
        "line", description="The compact view's response: one line, or the page with or without the selection"
    )
    marks: bool = Field(False, description="The compact view brackets the results that match the query best")
    expert: Literal["direct", "careful"] = Field(
        "direct", description="Opens the right result at once, or checks the results in order"
    )

    @property
    def capabilities(self) -> frozenset[Capability]:
        return frozenset({"admissible_actions", "branching", "expert", "summary", "baseline"})

    @property
    def goal_set(self) -> str:
        return self.goals or ("human" if self.catalogue == "full" else "agentgym")

    @property
    def noun_tagger(self) -> str:
        return self.tagger or ("words" if self.catalogue == "generated" else "spacy")

    @property
    def split_name(self) -> str:
        return "files" if isinstance(self.split, IdFiles) else self.split

    @model_validator(mode="after")
    def _validate_field_combinations(self) -> Self:
        if self.catalogue == "generated" and self.goals == "human":
            raise ValueError("goals: human needs a real catalogue; catalogue: generated has no human goals")
        if self.marks and self.view != "compact":
            raise ValueError(f"marks needs view: compact; view: {self.view} reproduces the published pages")
        # Test the value, not model_fields_set: jobs validate a dump that includes the defaults.
        if isinstance(self.split, IdFiles) and self.goals is None:
            raise ValueError(
                f"split reads goal ids from {self.split.test}, so `goals` must be set to the order that they "
                "follow: agentgym, word2world, verl-agent or human (ETO). An id is a position in that order, "
                "and the file does not record it, so another order would select different goals"
            )
        has_agentgym_order = (self.catalogue, self.goal_set, self.products) == ("small", "agentgym", None)
        if "agentgym" in self.split_name and not has_agentgym_order:
            raise ValueError(
                f"split: {self.split} needs catalogue: small, products: null and goals: agentgym; "
                "with other settings its ids refer to different goals"
            )
        return self

    def get_data_identity(self) -> dict[str, Any]:
        """Return the settings that determine the prepared data, given the contents of the source files."""
        return {
            "catalogue": self.catalogue,
            "products": self.products,
            "seed": self.seed,
            "goals": self.goal_set,
            "split": self.split_name,
            "tagger": self.noun_tagger,
        }

    def locate_files(self, data_dir: Path | None) -> dict[str, Path]:
        """Return the source files by role: products, attributes, human, or the split of an id file."""
        names = dict(CATALOGUE_FILES[self.catalogue])
        if self.goal_set == "human":
            names["human"] = HUMAN_FILE
        if self.split == "agentgym":
            names |= AGENTGYM_FILES
        if self.split == "products+agentgym":
            names["agentgym"] = AGENTGYM_FILES["test"]
        files = {role: (data_dir or DATA_DIR) / name for role, name in names.items()}
        if isinstance(self.split, IdFiles):
            files |= {split: path.expanduser() for split, path in self.split if path}
        return files

    def list_source_files(self, data_dir: Path | None) -> list[Path]:
        return list(self.locate_files(data_dir).values())
