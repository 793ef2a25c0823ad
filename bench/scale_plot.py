"""Draws times against hosts as SVG, with both axes logarithmic."""

import math
from html import escape

WIDTH, HEIGHT = 520, 320
LEFT, RIGHT, TOP, BOTTOM = 70, 480, 50, 270
COLOURS = "#1f6feb", "#bf5700"


class Axis:
    """From a power of ten to a power of ten."""

    def __init__(self, values: list[float], start: int, end: int) -> None:
        self.low = math.floor(math.log10(min(values)))
        self.high = max(math.ceil(math.log10(max(values))), self.low + 1)
        self.start, self.end = start, end

    def place(self, value: float) -> int:
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start))

    def ticks(self) -> list[float]:
        return [10**power for power in range(self.low, self.high + 1)]


def label(x: int, y: int, text: str, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'


def plot(title: str, curves: dict[str, dict[int, float]]) -> str:
    """Each curve has milliseconds by number of hosts."""
    across = Axis([hosts for curve in curves.values() for hosts in curve], LEFT, RIGHT)
    up = Axis([ms for curve in curves.values() for ms in curve.values()], BOTTOM, TOP)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
        f'width="{WIDTH}" font-family="sans-serif" font-size="12">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        label(WIDTH // 2, 24, title),
        label((LEFT + RIGHT) // 2, BOTTOM + 38, "hosts"),
    ]
    for tick in across.ticks():
        parts.append(f'<path d="M{across.place(tick)} {TOP}V{BOTTOM}" stroke="#ddd"/>')
        parts.append(label(across.place(tick), BOTTOM + 18, f"{tick:,}"))
    for tick in up.ticks():
        parts.append(f'<path d="M{LEFT} {up.place(tick)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(label(LEFT - 8, up.place(tick) + 4, f"{tick:,} ms", "end"))
    for row, ((name, curve), colour) in enumerate(zip(curves.items(), COLOURS, strict=False)):
        points = [(across.place(hosts), up.place(ms)) for hosts, ms in sorted(curve.items())]
        line = " ".join(f"{x},{y}" for x, y in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in points]
        parts.append(label(LEFT + 10, TOP + 18 * (row + 1), name, "start", colour))
    return "\n".join([*parts, "</svg>\n"])
