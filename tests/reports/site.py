"""Builds all reports into one directory, and finds blocks in pages."""

from pathlib import Path

from pipeline.importers import write_imported_table
from pipeline.records import Provenance
from pipeline.reports import site
from pipeline.reports.document import Group


def build_site(root: Path, cells, lifetimes=(), experts=()) -> Path:
    linked_pages = ["scaling_curve.html"]
    site.write_summary(cells, root / "summary.parquet", Provenance())
    site.write_scaling_page(cells, experts, root / "scaling_curve.html")
    if lifetimes:
        linked_pages.append("lifetime.html")
        site.write_lifetime_report(lifetimes, root, Provenance())
    site.write_study_report(cells, lifetimes, experts, linked_pages, root, Provenance())
    return root


def build_imported_report(root: Path, source: Path) -> Path:
    write_imported_table(source, root / "episodes.parquet", Provenance())
    site.write_imported_report(root / "episodes.parquet", root, Provenance())
    return root


def find_blocks(parent, block_type):
    """Return the blocks of `block_type` at any depth below `parent`, a Page or a Group."""
    matches = []
    for block in parent.blocks:
        if isinstance(block, block_type):
            matches.append(block)
        if isinstance(block, Group):
            matches += find_blocks(block, block_type)
    return matches
