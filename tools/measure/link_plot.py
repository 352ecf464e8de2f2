"""Draws the rows of link_scaling.py as a self-contained SVG."""

from __future__ import annotations

import math

from experiment import Row
from svg import BLUE, DASHED, GRID, INK, ORANGE, Point, document, dot, line, text

WIDTH, HEIGHT = 600, 350
LEFT, RIGHT, TOP, BOTTOM = 60, 520, 50, 300
# The two curves nearly coincide, so the first is drawn wider, beneath the second.
WAYS = {"write": (ORANGE, 4.0), "read": (BLUE, 1.5)}


def curve(points: list[Point], colour: str, width: float) -> str:
    dots = (dot(x, y, width + 1, colour) for x, y in points)
    return line(points, colour, f'stroke-width="{width}"') + "".join(dots)


def plot(rows: list[Row], mbit: int) -> str:
    """The rows are in order of servers."""
    most, ceiling = rows[-1]["servers"], rows[-1]["links_mib_per_s"]
    steps = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
    step = next(step for step in steps if step * 5 >= ceiling)
    top = math.ceil(ceiling / step) * step

    def at(servers: int, rate: float) -> Point:
        return LEFT + (RIGHT - LEFT) * servers / most, BOTTOM - (BOTTOM - TOP) * rate / top

    parts = [text(WIDTH / 2, 22, f"One thread, one file, {mbit} Mbit/s to each server", "middle"),
             text(LEFT - 8, TOP - 16, "MiB/s", "end"),
             text((LEFT + RIGHT) / 2, BOTTOM + 38, "Storage servers", "middle")]
    for rate in range(0, top + 1, step):
        parts += [line([at(0, rate), at(most, rate)], GRID if rate else INK),
                  text(LEFT - 8, at(0, rate)[1] + 4, rate, "end")]
    parts += [text(at(row["servers"], 0)[0], BOTTOM + 18, row["servers"], "middle") for row in rows]
    for place, (way, (colour, width)) in enumerate(WAYS.items()):
        points = [at(row["servers"], row[f"{way}_mib_per_s"]) for row in rows]
        key = TOP + 34 + 17 * place
        parts += [curve(points, colour, width),
                  line([(LEFT + 14, key), (LEFT + 38, key)], colour, f'stroke-width="{width}"'),
                  text(LEFT + 46, key + 4, f"{way}, and its share of that")]
        for row in rows:
            x, y = at(row["servers"], min(row[f"{each}_mib_per_s"] for each in WAYS))
            parts.append(text(x + 12, y + 11 + 13 * place, f"{row[f'{way}_share']:.0%}",
                              colour=colour))
    parts += [line([at(0, 0), at(most, ceiling)], INK, DASHED),
              line([(LEFT + 14, TOP + 17), (LEFT + 38, TOP + 17)], INK, DASHED),
              text(LEFT + 46, TOP + 21, "the links' sum")]
    return document(WIDTH, HEIGHT, parts)
