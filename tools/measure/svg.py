"""The pieces of which the plots are drawn. A plot is one self-contained SVG."""

from __future__ import annotations

from xml.sax.saxutils import escape

INK, GRID = "#333", "#e4e4e4"
# Readers who are colour-blind can tell these apart.
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#d98200", "#009e73", "#cc79a7"
DASHED = 'stroke-dasharray="5 4"'

Point = tuple[float, float]


def text(x: float, y: float, words: object, anchor: str = "start", colour: str = INK) -> str:
    return (f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">'
            f"{escape(str(words))}</text>")


def line(points: list[Point], colour: str, style: str = "") -> str:
    corners = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{corners}" fill="none" stroke="{colour}" {style}/>'


def dot(x: float, y: float, radius: float, colour: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{colour}"/>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def document(width: int, height: int, parts: list[str]) -> str:
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
