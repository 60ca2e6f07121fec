"""Combines charts into one standalone SVG, with a titled row for each panel."""

from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from pipeline.reports.document import TEMPLATES, Chart

MARGIN, HEADING_HEIGHT, CAPTION_HEIGHT = 16, 28, 24
CHARACTER_WIDTH = 8  # an upper estimate in pixels, so that no text overflows


def render_sheet(rows: Mapping[str, Sequence[Chart]], note: str) -> str:
    headings, positioned_charts, top, width = [], [], MARGIN, CHARACTER_WIDTH * len(note) * 3 // 4
    for heading, charts in rows.items():
        left = height = 0
        for chart in charts:
            if chart.svg:
                size = ElementTree.fromstring(chart.svg).attrib
                positioned_charts.append((MARGIN + left, top + HEADING_HEIGHT, chart))
                left += max(round(float(size["width"])), CHARACTER_WIDTH * len(chart.title)) + MARGIN
                height = max(height, round(float(size["height"])))
        if left:
            headings.append((top, heading))
            width = max(width, left - MARGIN, CHARACTER_WIDTH * len(heading))
            top += HEADING_HEIGHT + CAPTION_HEIGHT + height + MARGIN
    return TEMPLATES.get_template("sheet.svg").render(
        headings=headings,
        positioned_charts=positioned_charts,
        note=note if positioned_charts else "Nothing to draw.",
        margin=MARGIN,
        caption=CAPTION_HEIGHT,
        width=width + 2 * MARGIN,
        height=top + CAPTION_HEIGHT,
    )
