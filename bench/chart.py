"""Draws each row's ratio to its fastest peer as a bar, on a logarithmic scale."""

import math
from collections.abc import Mapping
from xml.sax.saxutils import escape

ROW, LABELS, DOUBLING, TOP = 18, 220, 75, 44
TICKS = (0.5, 1, 2, 4, 8, 16, 32)


def position(ratio: float) -> float:
    return LABELS + DOUBLING * math.log2(min(max(ratio, TICKS[0]), TICKS[-1]) / TICKS[0])


def draw(rows: Mapping[str, Mapping[str, float]]) -> str:
    width, height = position(TICKS[-1]) + 130, TOP + ROW * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LABELS}" y="16" font-weight="bold">Times as fast as the fastest peer</text>',
    ]
    for tick in TICKS:
        x, colour = position(tick), "#444" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x:.0f} {TOP - 4}V{height - 8}" stroke="{colour}"/>')
        parts.append(f'<text x="{x:.0f}" y="{TOP - 9}" text-anchor="middle">{tick}</text>')
    for number, (name, ratios) in enumerate(rows.items()):
        peer = min(ratios, key=ratios.__getitem__)
        y, colour = TOP + ROW * number, "#2b7bba" if ratios[peer] >= 1 else "#c8462f"
        left, right = sorted((position(1), position(ratios[peer])))
        parts += [
            f'<text x="{LABELS - 8}" y="{y + 12}" text-anchor="end">{escape(name)}</text>',
            f'<path d="M{left:.0f} {y + 8}H{right:.0f}" stroke="{colour}" stroke-width="12"/>',
            f'<text x="{right + 5:.0f}" y="{y + 12}">{ratios[peer]:.1f} {escape(peer)}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
