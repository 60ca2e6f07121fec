"""The blocks of a page, and the writer: HTML, plus LaTeX for each table and SVG for each chart."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from pipeline.analysis.conditions import Cell
from pipeline.analysis.intervals import Estimate
from pipeline.common.files import atomic_write

MISSING_VALUE = "\N{EN DASH}"
EXPORTS_DIRECTORY = "exports"
LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # `\\` would read them as its arguments
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{
            "<": r"\textless{}",
            ">": r"\textgreater{}",
            "|": r"\textbar{}",
            MISSING_VALUE: "--",
            "\n": " ",
            "\r": " ",
        },
    }
)


@dataclass
class Text:
    text: str  # backticks mark commands
    style: str = ""  # "note", "warning" or "absent"


@dataclass
class Findings:
    items: list[str]


@dataclass
class Table:
    title: str
    rows: Sequence[Mapping[str, Any]]
    optional_columns: Collection[str] = ()  # omitted if every value is 0 or None
    file: str = ""

    @property
    def columns(self) -> dict[str, bool]:
        """Whether each column holds text, by heading. A column of empty strings is omitted."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return {
            name: any(isinstance(row.get(name), str) for row in self.rows)
            for name in names
            if any(row.get(name, "") != "" for row in self.rows)
            and (name not in self.optional_columns or any(row.get(name) for row in self.rows))
        }


@dataclass
class Chart:
    title: str
    svg: str | None
    file: str = ""


@dataclass
class Traces:
    title: str
    episodes: list[dict[str, Any]]


@dataclass
class Links:
    targets: dict[str, tuple[str, str]]  # URL: name, description


@dataclass
class Group:
    """Blocks under a heading; collapsed at first if folded=True."""

    title: str
    blocks: Sequence[Block]
    folded: bool = False


type Block = Text | Findings | Table | Chart | Traces | Links | Group


@dataclass
class Page:
    title: str
    lead: str
    cells: list[Cell]  # the source of the footer and of the generated-data warning
    blocks: Sequence[Block]
    template: str = "page.html"
    context: dict[str, Any] = field(default_factory=dict)


def format_value(value: Any) -> str:
    if isinstance(value, Estimate):
        if value.mean is None or value.low is None:
            return format_value(value.mean)
        digits = 1 if max(abs(value.low), abs(value.high or 0)) >= 10 else 2
        return f"{value.mean:z,.{digits}f} [{value.low:z,.{digits}f}, {value.high:z,.{digits}f}]"
    if value is None or value != value:
        return MISSING_VALUE
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:z,.{0 if abs(value) >= 1000 else 1 if abs(value) >= 10 else 2}f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def format_latex(table: Table) -> str:
    """Return a `tabular` for the booktabs package."""

    def format_row(values: Sequence[Any]) -> str:
        return " & ".join(format_value(value).translate(LATEX_ESCAPES) for value in values) + r" \\"

    columns = table.columns
    body = [format_row([row.get(name) for name in columns]) for row in table.rows]
    alignment = "".join("l" if text else "r" for text in columns.values())
    head = [f"% {table.title.translate(LATEX_ESCAPES)}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    return "\n".join(
        [*head, format_row(list(columns)), r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
    )


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pipeline.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"format_value": format_value, "class_name": lambda block: type(block).__name__}


def _iterate_exports(
    blocks: Sequence[Block], context: str = ""
) -> Iterator[tuple[str, Table | Chart, str, str]]:
    for block in blocks:
        if isinstance(block, Group):
            yield from _iterate_exports(block.blocks, f"{context} {block.title}")
        elif isinstance(block, Table) and block.rows:
            yield f"{context} {block.title}", block, "tex", format_latex(block)
        elif isinstance(block, Chart) and block.svg:
            yield f"{context} {block.title}", block, "svg", block.svg


def write_page(page: Page, path: Path, navigation: Mapping[str, str] | None = None) -> None:
    """Write `page` to `path`, and each of its tables and charts to `exports/<path.stem>/` beside it."""
    export_directory = path.parent / EXPORTS_DIRECTORY / path.stem
    used_names: set[str] = set()
    for title, block, suffix, content in _iterate_exports(page.blocks):
        stem = re.sub(r"[^a-z0-9]+", "-", title.lower())[-120:].strip("-")
        name = (
            f"{stem}.{suffix}"
            if f"{stem}.{suffix}" not in used_names
            else f"{stem}-{len(used_names)}.{suffix}"
        )
        used_names.add(name)
        export_directory.mkdir(parents=True, exist_ok=True)
        (export_directory / name).write_text(content, encoding="utf-8")
        block.file = f"{EXPORTS_DIRECTORY}/{path.stem}/{name}"

    settings = dict.fromkeys(
        (cell.provenance.key.env, cell.provenance.task.view, bool(cell.provenance.task.generated))
        for cell in page.cells
    )
    html = TEMPLATES.get_template(page.template).render(
        page=page,
        current_page=path.name,
        navigation=navigation,
        views=list(dict.fromkeys(f"{env} ({view} view)" for env, view, _ in settings if view)),
        generated=list(dict.fromkeys(env for env, _, generated in settings if generated)),
        restricted=any(cell.provenance.task.restricted for cell in page.cells),
        **page.context,
    )
    with atomic_write(path) as partial:
        partial.write_text(html, encoding="utf-8")
