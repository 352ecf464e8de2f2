"""Draws the medians of compare.py: for each workload, every system's rate over the best peer's."""

from __future__ import annotations

import math

from svg import BLUE, DASHED, GREEN, GRID, INK, ORANGE, PINK, box, document, line, text

WIDTH, LEFT, RIGHT, TOP, BELOW = 720, 170, 670, 62, 46
OWN_BAR, PEER_BAR, GAP = 11, 4, 10
SYSTEMS = {"weft": ("Weft", BLUE), "moosefs": ("MooseFS", ORANGE),
           "glusterfs": ("GlusterFS", GREEN), "cephfs": ("CephFS", PINK),
           "seaweedfs": ("SeaweedFS", "#999")}
CAPTIONS = {
    "ckpt_write": "Write a checkpoint", "shared_write": "Write one shared file",
    "seq_read": "Read four files", "single_read": "Read one file",
    "mmap_read": "Read a mapped file", "rand_read_4k": "Random reads, 4 KiB",
    "rand_read_128k": "Random reads, 128 KiB", "small_write": "Write small files",
    "small_read": "Read small files", "create": "Create files", "stat": "Stat files",
    "list": "List a directory", "unlink": "Delete files"}


def plot(medians: dict[str, dict[str, float]]) -> str:
    """The medians are by system and then by workload, and have Weft and at least one peer."""
    systems = [system for system in SYSTEMS if system in medians]
    best = {name: max(medians[peer][name] for peer in systems[1:]) for name in medians["weft"]}
    most = math.ceil(max(1, *(rate / best[name] for name, rate in medians["weft"].items())))
    pitch = OWN_BAR + PEER_BAR * len(systems[1:]) + GAP
    bottom = TOP + pitch * len(best)

    def at(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * ratio / most

    parts = [text(WIDTH / 2, 22, "Weft beside other filesystems, on one machine", "middle"),
             text((LEFT + RIGHT) / 2, bottom + 36, "Rate, as a multiple of the best peer's",
                  "middle")]
    for place, system in enumerate(systems):
        title, colour = SYSTEMS[system]
        x = LEFT + 100 * place
        parts += [box(x, 37, 11, 11, colour), text(x + 16, 47, title)]
    for ratio in range(0, most + 1, math.ceil(most / 10)):
        parts += [line([(at(ratio), TOP), (at(ratio), bottom)], GRID if ratio else INK),
                  text(at(ratio), bottom + 16, f"{ratio}×", "middle")]
    for row, name in enumerate(best):
        y = TOP + pitch * row + GAP / 2
        lead = medians["weft"][name] / best[name]
        parts += [text(LEFT - 8, y + (pitch - GAP) / 2 + 4, CAPTIONS.get(name, name), "end"),
                  text(at(max(lead, 1)) + 6, y + OWN_BAR - 1, f"{lead:.2f}×", colour=BLUE)]
        for system in systems:
            height = OWN_BAR if system == "weft" else PEER_BAR
            width = at(medians[system][name] / best[name]) - LEFT
            parts.append(box(LEFT, y, width, height, SYSTEMS[system][1]))
            y += height
    parts.append(line([(at(1), TOP), (at(1), bottom)], INK, DASHED))
    return document(WIDTH, bottom + BELOW, parts)
