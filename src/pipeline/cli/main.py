"""The `experience-tuning` command: runs Snakemake on the bundled workflow, or a subcommand."""

import argparse
import sys
from pathlib import Path

lazy from snakemake import cli as snakemake_cli
lazy from snakemake.exceptions import print_exception

from pipeline.common.errors import InputError
from pipeline.common.settings import format_suggestion
from pipeline.study.config_files import WORKFLOW_DIRECTORY, list_presets
lazy from pipeline.cli.clean import run_clean
lazy from pipeline.cli.play import run_play

USER_CONFIG_FILE = Path("config.yaml")

USAGE = f"""\
experience-tuning [TARGET ...] [OPTION ...]  run the workflow here; `snakemake --help` lists the options
experience-tuning init [PRESET]              write {USER_CONFIG_FILE}, which runs read unless given --configfile
experience-tuning play [--help]              play an episode in the terminal
experience-tuning clean [--delete]           list superseded results with their size; --delete removes them

Presets: {{presets}}
Profiles, for --workflow-profile: {{profiles}}"""


def print_usage() -> None:
    profiles = sorted(path.name for path in (WORKFLOW_DIRECTORY / "profiles").iterdir())
    print(USAGE.format(presets=", ".join(list_presets()), profiles=", ".join(profiles)))


def run_init(arguments: list[str]) -> None:
    presets = list_presets()
    parser = argparse.ArgumentParser(
        "experience-tuning init", description=f"Copy a preset to {USER_CONFIG_FILE} in the working directory."
    )
    parser.add_argument("preset", nargs="?", default="config", help=f"one of {', '.join(presets)}")
    if (name := parser.parse_args(arguments).preset) not in presets:
        raise InputError(f"there is no preset '{name}': {format_suggestion(name, presets)}")
    try:
        with USER_CONFIG_FILE.open("xb") as file:
            file.write(presets[name].read_bytes())
    except OSError as error:
        raise InputError(f"{USER_CONFIG_FILE}: not written: {error.strerror}") from None
    print(f"Wrote {USER_CONFIG_FILE}. Edit it, then run `experience-tuning` here.")


def resolve_config_file(path: Path) -> Path:
    """Return `path`, or else the bundled file, so that `config/NAME.yaml` works outside a checkout."""
    for candidate in (path, WORKFLOW_DIRECTORY / path):
        if candidate.is_file():
            return candidate
    preset_paths = [str(preset.relative_to(WORKFLOW_DIRECTORY)) for preset in list_presets().values()]
    raise InputError(f"{path}: no such file or preset: {format_suggestion(str(path), preset_paths)}")


def run_workflow(arguments: list[str]) -> None:
    sys.argv[1:] = [
        "--snakefile",
        str(WORKFLOW_DIRECTORY / "Snakefile"),
        *arguments,
    ]  # cli/cores.py reads them
    try:
        parser, options = snakemake_cli.parse_args(sys.argv[1:])
        if options.configfile:
            options.configfile = [resolve_config_file(Path(path)) for path in options.configfile]
        elif (user_config_file := Path(options.directory or "", USER_CONFIG_FILE)).is_file():
            print(f"Using {user_config_file}.", file=sys.stderr)
            options.configfile = [user_config_file]
        succeeded = snakemake_cli.args_to_api(options, parser)
    except InputError:
        raise
    except Exception as error:
        print_exception(error)
        succeeded = False
    sys.exit(0 if succeeded else 1)


def main(arguments: list[str] | None = None) -> None:
    try:
        match sys.argv[1:] if arguments is None else arguments:
            case ["-h" | "--help"]:
                print_usage()
            case ["init", *subcommand_arguments]:
                run_init(subcommand_arguments)
            case ["play", *subcommand_arguments]:
                run_play(subcommand_arguments)
            case ["clean", *subcommand_arguments]:
                run_clean(subcommand_arguments)
            case workflow_arguments:
                run_workflow(workflow_arguments)
    except InputError as error:
        sys.exit(str(error))
