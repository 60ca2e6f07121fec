"""The default of `--cores`, for workflow/profiles/default.

A workflow profile overrides a site's `--profile`, so a constant `cores: all` would replace the site's
value, and would cap the threads of cluster jobs at the submit host's core count.
"""

import sys
from itertools import takewhile

from snakemake.cli import get_argument_parser


def get_default_cores() -> str | None:
    """Return "all", or None if the command line or a site profile sets `cores` or `jobs`.

    Every remote executor requires `jobs`, and for a local run it is an alias of `cores`.
    """
    arguments = list(takewhile(lambda argument: argument != "--", sys.argv[1:]))
    options, _ = get_argument_parser().parse_known_args(arguments)
    if options.profile and options.profile != ["none"]:  # includes SNAKEMAKE_PROFILE
        options, _ = get_argument_parser(options.profile).parse_known_args(arguments)
    return "all" if options.cores is None and options.jobs is None else None
