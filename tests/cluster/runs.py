"""Runs the miniature study as a user would."""

from tests.workflow.project import Project


def run_snakemake(directory, *arguments, config=None, env=None, fails=False):
    """`config` goes on top of the miniature study's. Returns all that was printed."""
    project = Project(directory, "tiny", **config or {})
    project.environment = env or {}
    return project.run(*arguments, fails=fails)
