"""WebShop in a terminal. The exported names are the fields of `pipeline.cli.play.PlayHooks`."""

import argparse
from typing import get_args

from pipeline.envs.base import TextEnv
from pipeline.envs.webshop.entry import WebShopSettings
from pipeline.envs.webshop.factory import make

__all__ = ["add_options", "open_env"]


def add_options(parser: argparse.ArgumentParser) -> None:
    for name, default in (("catalogue", "generated"), ("view", "compact")):
        field = WebShopSettings.model_fields[name]
        parser.add_argument(
            f"--{name}",
            choices=get_args(field.annotation),
            default=default,
            help=f"{field.description} (default: {default})",
        )
    parser.add_argument(
        "--data-dir", help="A directory with the real catalogue's files, instead of a download"
    )
    parser.epilog = "Goal ids look like webshop_6."


def open_env(options: argparse.Namespace) -> TextEnv:
    return make(options.data_dir, catalogue=options.catalogue, view=options.view)
