"""Lists the solvable games of each split and packs them into one archive."""

import re
from collections.abc import Collection
from itertools import chain, groupby
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import msgspec

from pipeline.common.errors import InputError
from pipeline.common.texts import read_text
from pipeline.envs.games import GameTask
from pipeline.envs.listed import split_clusters, write_tasks

GAMES_ARCHIVE = "games.zip"
TASK_PATTERN = re.compile(r'"(Your task is to: .*)"')
PUT_PATTERN = re.compile(r'action PutObject \{\s*template :: "(.*)"')  # the template differs between releases


class GameFile(msgspec.Struct):
    pddl_domain: str
    grammar: str
    pddl_problem: str
    solvable: bool = False
    walkthrough: list[str] | None = None


def list_game_files(split_directory: Path) -> list[Path]:
    return sorted(split_directory.glob("*/*/game.tw-pddl"))


def _read_game(path: Path) -> GameFile:
    try:
        return msgspec.json.decode(read_text(path), type=GameFile)
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: not an ALFWorld game: {error}") from error


def _search_grammar(pattern: re.Pattern[str], rule_name: str, game: GameFile, path: Path) -> str:
    if not (match := pattern.search(game.grammar)):
        raise InputError(f"{path}: the field 'grammar' has no {rule_name}")
    return match[1]


def _split_validation_games(games: list[GameTask], validation_games: int) -> dict[str, list[GameTask]]:
    """Trials of one task in one room differ only in object positions, so they stay in one split."""
    clusters = [list(trials) for _, trials in groupby(games, key=lambda game: game.group)]
    splits = split_clusters(clusters, {"validation": validation_games}, seed=0)
    if not all(splits.values()):
        raise InputError(
            f"validation_games={validation_games} selects {len(splits['validation'])} of the {len(games)} "
            "training games; the train and validation splits must both be non-empty"
        )
    return splits


def prepare_data(
    split_directories: dict[str, Path],
    task_types: Collection[str],
    validation_games: int,
    output_directory: Path,
) -> None:
    splits: dict[str, list[GameTask]] = {split: [] for split in split_directories}
    source_files, path_by_put_template = [], {}
    output_directory.mkdir(parents=True, exist_ok=True)
    with ZipFile(output_directory / GAMES_ARCHIVE, "w", ZIP_DEFLATED) as archive:
        for split, split_directory in split_directories.items():
            for path in list_game_files(split_directory):
                group = path.parent.parent.name
                task_type = group.partition("-")[0]
                # ALFWorld's loader skips the same games.
                if (
                    task_type not in task_types
                    or "Sliced" in group
                    or not (game := _read_game(path)).solvable
                ):
                    continue
                goal = f"{split_directory.name}/{group}/{path.parent.name}"
                instruction = _search_grammar(TASK_PATTERN, "task", game, path)
                splits[split].append(GameTask(goal, instruction, group, task_type, game.walkthrough or []))
                path_by_put_template[_search_grammar(PUT_PATTERN, "action PutObject", game, path)] = path
                archive.writestr(goal, msgspec.json.encode(game))
                source_files.append(path)
            if not splits[split]:
                hint = ", or change `train_folder`" if split == "train" else ""
                raise InputError(
                    f"{split_directory}: no solvable games of the types in `tasks`; "
                    f"run `alfworld-download` and set `data_dir` to its output directory{hint}"
                )
    if len(path_by_put_template) > 1:
        conflicts = " and ".join(f"{path} uses '{put}'" for put, path in path_by_put_template.items())
        raise InputError(f"games of different releases: {conflicts}; run `alfworld-download --force`")
    splits = _split_validation_games(splits.pop("train"), validation_games) | splits
    put_template = next(iter(path_by_put_template))
    write_tasks(output_directory, chain(*splits.values()), splits, source_files, put=put_template)
