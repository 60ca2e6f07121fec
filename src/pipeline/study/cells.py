"""The cells and lifetimes that a set of studies names."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pipeline.methods.base import Method
from pipeline.study.config import Config


@dataclass(frozen=True)
class Cell:
    env: str
    model: str
    method: str
    n: int
    seed: int

    @property
    def path(self) -> str:
        """Relative to results/."""
        return f"{self.env}/{self.model}/{self.method}/N{self.n}/seed{self.seed}"


@dataclass(frozen=True)
class Lifetime:
    env: str
    model: str
    mode: str
    seed: int  # of the goal order

    @property
    def path(self) -> str:
        """Relative to results/."""
        return f"{self.env}/{self.model}/lifetime/{self.mode}/seed{self.seed}"


def list_shard_names(n: int, shard_size: int) -> list[str]:
    """Return index ranges that cover the first `n` demonstrations. Cells of any N share them."""
    names, start = [], 0
    while start < n:
        stop = start + min(max(start, shard_size), 16 * shard_size)
        names.append(f"{start}-{stop}")
        start = stop
    return names


def list_cell_sizes(config: Config, method_name: str) -> list[int]:
    """Return a method's values of N. A method that reads no demonstration has the single cell N0."""
    method = config.get_method(method_name)
    if not (method.needs() or method.start):
        return [0]
    return method.n or (list_cell_sizes(config, method.start) if method.start else config.n)


def _iterate_envs_and_models(config: Config, method: Method) -> Iterator[tuple[str, str]]:
    return ((method.env or config.env, model) for model in config.list_models(method))


def list_cells(config: Config, studies: Iterable[str]) -> list[Cell]:
    """Return the cells of these studies' methods and of their controls, in the config's order."""
    names = {name for study in studies for name in config.resolve_study(study).methods}
    names_with_controls = names | {config.get_method(name).control for name in names}
    cells = []
    for name in filter(names_with_controls.__contains__, config.methods):
        method = config.get_method(name)
        # Greedy prompting does not depend on the seed.
        seeds = config.seeds if method.trains or method.start else config.seeds[:1]
        cells += [
            Cell(env, model, name, n, seed)
            for env, model in _iterate_envs_and_models(config, method)
            for n in list_cell_sizes(config, name)
            for seed in seeds
        ]
    return cells


def list_lifetimes(config: Config, studies: Iterable[str]) -> list[Lifetime]:
    """Return the lifetimes of these studies' modes and of their controls, in the config's order."""
    names = {name for study in studies for name in config.resolve_study(study).modes}
    names_with_controls = names | {config.get_mode(name).control for name in names}
    modes = {name: config.get_mode(name) for name in config.modes if name in names_with_controls}
    return [
        Lifetime(env, model, name, seed)
        for name, mode in modes.items()
        for env, model in _iterate_envs_and_models(config, config.get_method(mode.start))
        for seed in mode.orders or config.orders
    ]
