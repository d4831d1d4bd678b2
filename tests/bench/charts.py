"""Draws a benchmark's charts as one SVG file: a panel of labelled bars for each."""

from typing import Optional, TypedDict
from xml.etree import ElementTree

WIDTH, MARGIN, ROW, HEADING = 760, 16, 24, 30
LABEL_SPACE, VALUE_SPACE = 270, 80
OURS, OTHERS, INK = "#c2410c", "#94a3b8", "#1e293b"


class Bar(TypedDict):
    label: str
    value: float
    spread: Optional[tuple[float, float]]


class Chart(TypedDict):
    title: str
    unit: str
    bars: list[Bar]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def draw(charts: list[Chart]) -> str:
    height = MARGIN + sum(HEADING + ROW * len(chart["bars"]) + MARGIN for chart in charts)
    svg = _add(None, "svg", xmlns="http://www.w3.org/2000/svg", width=WIDTH, height=height,
               viewBox=f"0 0 {WIDTH} {height}", font_family="sans-serif", font_size=13, fill=INK)
    # Its own background keeps the text readable on a dark page.
    _add(svg, "rect", width=WIDTH, height=height, rx=6, fill="white")
    top = MARGIN
    for chart in charts:
        _draw_panel(svg, chart, top)
        top += HEADING + ROW * len(chart["bars"]) + MARGIN
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"


def _draw_panel(svg: ElementTree.Element, chart: Chart, top: int) -> None:
    """Bars start at zero, on a linear scale; a line across the end of one is its spread."""
    _add(svg, "text", x=MARGIN, y=top + 16, font_weight="bold", font_size=14).text = chart["title"]
    left = MARGIN + LABEL_SPACE
    longest = max(max([bar["value"], *(bar["spread"] or ())]) for bar in chart["bars"])
    scale: float = (WIDTH - left - VALUE_SPACE - MARGIN) / longest if longest > 0 else 0

    def place(value: float) -> float:
        return round(left + max(value * scale, 1), 1)

    for row, bar in enumerate(chart["bars"]):
        middle = top + HEADING + ROW * row + ROW // 2
        end = place(bar["value"])
        _add(svg, "text", x=left - 8, y=middle + 4, text_anchor="end").text = bar["label"]
        _add(svg, "rect", x=left, y=middle - 8, width=round(end - left, 1), height=16,
             fill=OURS if bar["label"].lower().startswith("brolga") else OTHERS)
        if bar["spread"]:
            low, high = map(place, bar["spread"])
            _add(svg, "line", x1=low, x2=high, y1=middle, y2=middle, stroke=INK)
            end = max(end, high)
        _add(svg, "text", x=round(end + 6, 1), y=middle + 4).text = (
            f"{number(bar['value'])} {chart['unit']}".strip())


def _add(parent: Optional[ElementTree.Element], tag: str, **values: object) -> ElementTree.Element:
    element = ElementTree.Element(
        tag, {name.replace("_", "-"): str(value) for name, value in values.items()})
    if parent is not None:
        parent.append(element)
    return element
