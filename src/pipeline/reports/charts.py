"""Vega-Lite charts as SVG, rendered at build time so that a page needs no script and no network."""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import vl_convert

from pipeline.analysis.conditions import Condition
from pipeline.analysis.intervals import Estimate

# From Okabe and Ito's and Paul Tol's color-blind-safe schemes. Shape and dash distinguish variants.
BLUE, VERMILION, GREEN, PINK, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
INDIGO, WINE, OLIVE, TEAL, PURPLE, GREY = "#332288", "#882255", "#999933", "#44AA99", "#AA4499", "#777777"
PALETTE = [BLUE, VERMILION, GREEN, PINK, ORANGE, SKY, INDIGO, WINE, OLIVE, TEAL, PURPLE]
COLORS = {
    **{"et": BLUE, "obs_act": ORANGE, "obs_react": PINK, "il": GREEN, "iwm": VERMILION, "sr": INDIGO},
    **{"star": OLIVE, "long_cot": SKY, "grpo": WINE, "cer": PURPLE, "expert": "#000000"},
    **{"baseline": "#8C510A", "act": GREY, "react": WINE, "chat_act": TEAL, "chat_react": SKY},
    **{"frozen": GREY, "everything": ORANGE, "reward_gated": GREEN, "hybrid": BLUE},
    **{"hybrid_no_clock": SKY, "cer_online": PURPLE, "cer_ccd": VERMILION},
}
SHAPES = ["circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-left"]
DASHES = [[1, 0], [7, 3], [2, 2], [9, 3, 2, 3], [12, 6], [1, 4], [4, 4]]
LINE_SYMBOL = "M-3.5,0L3.5,0"  # a legend's symbol for a line, long enough to show its dashes
FONT = "Liberation Sans, Arial, Helvetica, sans-serif"
CONFIG = {
    "font": FONT,
    "view": {"stroke": None},
    "axis": {"labelFontSize": 13, "titleFontSize": 14, "titleFontWeight": "normal", "gridColor": "#e8e8e8"},
    "legend": {
        "orient": "bottom",
        "title": None,
        "labelFontSize": 13,
        "labelLimit": 260,
        "symbolLimit": 0,
        "direction": "vertical",
    },
}

type Spec = dict[str, Any]


def select_color(condition: Condition) -> str:
    """The color depends only on `condition`, so a method has the same color in every chart."""
    names = [condition.method.kind, condition.key.method]
    if condition.method.kind == "grpo":
        names.insert(0, condition.method.start)
    fallback = PALETTE[zlib.crc32(str(condition.key.method).encode()) % len(PALETTE)]
    return next((COLORS[name] for name in names if name in COLORS), fallback)


@dataclass(frozen=True)
class Series:
    name: str
    color: str
    points: Sequence[Mapping[str, Any]]  # x, y, optional y_low and y_high; x=None draws a horizontal line


def build_point(x: float | None, estimate: Estimate) -> dict[str, Any]:
    return {"x": x, **estimate.to_columns("y")}


def _render_svg(spec: Spec) -> str:
    return vl_convert.vegalite_to_svg({**spec, "config": CONFIG}, allowed_base_urls=[])


def _encode_field(name: str, **properties: Any) -> Spec:
    return {"field": name, "type": "quantitative", **properties}


def _encode_by_name(names: Iterable[str], values: Iterable[Any], **properties: Any) -> Spec:
    scale = {"domain": list(names), "range": list(values)}
    return {"field": "name", "type": "nominal", "scale": scale, **properties}


def plot_curves(
    series: Sequence[Series],
    x: str,
    y: str,
    *,
    log: bool = False,
    markers: bool = True,
    lines: bool = True,
    y_max: float | None = None,
) -> str | None:
    """Draw curves with bands, or points with error bars if lines=False. Return None without data."""
    series = [curve for curve in series if any(point["y"] is not None for point in curve.points)]
    rows = [
        {"name": curve.name, **point} for curve in series for point in curve.points if point["y"] is not None
    ]
    curve_rows = [row for row in rows if row["x"] is not None]
    if not curve_rows:
        return None

    color_counts: Counter[str] = Counter()
    variants = []
    for curve in series:
        variants.append(color_counts[curve.color] % len(SHAPES))
        color_counts[curve.color] += 1
    names = [curve.name for curve in series]
    columns = 3 if max(map(len, names)) <= 14 else 2 if max(map(len, names)) <= 26 else 1
    color_encoding = _encode_by_name(names, (curve.color for curve in series), legend=None)
    horizontal_flags = [curve.points[0]["x"] is None for curve in series]
    dashes = [
        DASHES[(variant + is_horizontal) % len(DASHES)]
        for variant, is_horizontal in zip(variants, horizontal_flags, strict=True)
    ]
    shapes = [SHAPES[variant] for variant in variants]
    dash, shape = _encode_by_name(names, dashes, legend=None), _encode_by_name(names, shapes, legend=None)

    ticks = sorted({row["x"] for row in curve_rows})
    axis: Spec = (
        {"format": "~s", "tickCount": 4}
        if log and not lines
        else {"format": ",~r", "tickMinStep": 1, "tickCount": 6}
    )
    if len(ticks) <= 8 and markers and (lines or not log):
        axis["values"] = ticks
    scale = {"type": "log" if log else "linear", "zero": False, "nice": False, "padding": 14}
    x_encoding = _encode_field(
        "x", title=x, scale=scale, axis=axis | {"labelOverlap": "greedy", "labelSeparation": 6}
    )
    y_encoding = _encode_field("y", title=y, scale={"domain": [0, y_max]} if y_max else {"zero": markers})
    interval_encoding = {
        "x": x_encoding,
        "y": {**y_encoding, "field": "y_low"},
        "y2": {"field": "y_high"},
        "color": color_encoding,
    }
    point_counts = Counter(row["name"] for row in curve_rows)
    interval_rows = [row for row in curve_rows if row.get("y_low") is not None]
    band_rows = [row for row in interval_rows if lines and point_counts[row["name"]] > 1]

    def build_layer(data: list[Spec], mark: Spec, **encoding: Any) -> list[Spec]:
        return [{"data": {"values": data}, "mark": mark, "encoding": encoding}] if data else []

    line, horizontal_rows = {"strokeWidth": 2, "aria": False}, [row for row in rows if row["x"] is None]
    marker_rows = curve_rows if markers else [row for row in curve_rows if point_counts[row["name"]] == 1]
    marker = {"type": "point", "filled": True, "size": 60, "opacity": 1}
    layers = [
        *build_layer(band_rows, {"type": "area", "opacity": 0.12, "aria": False}, **interval_encoding),
        *build_layer(
            [row for row in interval_rows if row not in band_rows],
            {"type": "rule", "strokeWidth": 1.5, "opacity": 0.6},
            **interval_encoding,
        ),
        *build_layer(
            horizontal_rows, {"type": "rule", **line}, y=y_encoding, color=color_encoding, strokeDash=dash
        ),
        *build_layer(
            curve_rows * lines,
            {"type": "line", **line},
            x=x_encoding,
            y=y_encoding,
            color=color_encoding,
            strokeDash=dash,
        ),
        *build_layer(marker_rows, marker, x=x_encoding, y=y_encoding, color=color_encoding, shape=shape),
    ]
    # Vega-Lite cannot merge legends across these layers, so the legend is added to the compiled Vega spec.
    spec = vl_convert.vegalite_to_vega({"width": 420, "height": 280, "layer": layers, "config": CONFIG})
    line_symbol_flags = [is_horizontal or not markers for is_horizontal in horizontal_flags]
    keys = {
        "shape": [
            LINE_SYMBOL if stroke else name for name, stroke in zip(shapes, line_symbol_flags, strict=True)
        ],
        "strokeDash": [
            pattern if stroke else DASHES[0]
            for pattern, stroke in zip(dashes, line_symbol_flags, strict=True)
        ],
    }
    spec["scales"] += [
        {"name": f"key_{key}", "type": "ordinal", "domain": names, "range": keys[key]} for key in keys
    ]
    legend = {
        "fill": "color",
        "stroke": "color",
        "columns": columns,
        "symbolStrokeWidth": 2,
        "symbolSize": 50,
        "labelOffset": 12,
        "columnPadding": 22,
    }
    spec["legends"] = [legend | {key: f"key_{key}" for key in keys}]
    return vl_convert.vega_to_svg(spec, allowed_base_urls=[])


def plot_forest(entries: Sequence[tuple[str, str, Estimate]], x: str) -> str | None:
    """Draw a row for each (name, color, estimate) in `entries`, and a rule at zero."""
    entries = [entry for entry in entries if entry[2].mean is not None]
    if not entries:
        return None
    names = [name for name, _, _ in entries]
    row_encoding = {
        "y": {"field": "name", "type": "nominal", "sort": None, "title": None, "axis": {"labelLimit": 360}},
        "color": _encode_by_name(names, (color for _, color, _ in entries), legend=None),
    }
    x_encoding = _encode_field("x", title=x, axis={"tickCount": 5})
    layers = [
        {"mark": {"type": "rule", "color": "#444"}, "encoding": {"x": {"datum": 0, "type": "quantitative"}}},
        {
            "mark": {"type": "rule", "strokeWidth": 2},
            "encoding": row_encoding | {"x": {**x_encoding, "field": "x_low"}, "x2": {"field": "x_high"}},
        },
        {"mark": {"type": "circle", "size": 70, "opacity": 1}, "encoding": row_encoding | {"x": x_encoding}},
    ]
    values = [{"name": name, **estimate.to_columns("x")} for name, _, estimate in entries]
    return _render_svg({"width": 290, "height": {"step": 24}, "data": {"values": values}, "layer": layers})


def plot_stacked_bars(
    counts: Mapping[str, Mapping[str, int]], colors: Mapping[str, str], x: str
) -> str | None:
    """Draw a normalized bar for each key of `counts`, with a segment for each category in `colors`."""
    values = [
        {"bar": bar, "name": name, "count": category_counts[name], "index": index}
        for bar, category_counts in counts.items()
        for index, name in enumerate(colors)
        if category_counts.get(name)
    ]
    if not values:
        return None
    present_categories = [name for name in colors if any(value["name"] == name for value in values)]
    encoding = {
        "y": {"field": "bar", "type": "nominal", "sort": None, "title": None, "axis": {"labelLimit": 360}},
        "x": _encode_field("count", title=x, stack="normalize", axis={"tickCount": 5}),
        "color": _encode_by_name(
            present_categories, map(colors.get, present_categories), legend={"columns": 2}
        ),
        "order": _encode_field("index"),
    }
    mark = {"type": "bar", "stroke": "white", "strokeWidth": 1}
    return _render_svg(
        {"width": 290, "height": {"step": 22}, "data": {"values": values}, "mark": mark, "encoding": encoding}
    )
