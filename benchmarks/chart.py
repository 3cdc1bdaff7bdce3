"""Draws the first table of docs/performance.md: `python -m benchmarks.chart > docs/decisions.svg`."""

import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs/performance.md"


def chart() -> str:
    table = re.search(r"\| Contender .*?\n\n", PAGE.read_text(), re.DOTALL)[0]
    rows = [(name.replace("`", ""), float(time)) for name, time in re.findall(r"^\| (.+?) \| ([\d.]+) \|", table, re.M)]
    scale, parts = 330 / max(time for _, time in rows), []
    for n, (name, time) in enumerate(sorted(rows, key=lambda row: row[1])):
        y, width, colour = 52 + 30 * n, time * scale, "#1f55c9" if name == "GATE" else "#8b94a3"
        parts += [
            f'<text x="260" y="{y}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="270" y="{y - 14}" width="{width:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{276 + width:.0f}" y="{y}">{time:g}</text>',
        ]
    size = f'width="660" height="{40 + 30 * len(rows)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    title = f'<rect {size} fill="#fff"/><text x="270" y="22" font-weight="bold">Microseconds a call</text>'
    return "\n".join([head, title, *parts, "</svg>"])


if __name__ == "__main__":
    print(chart())
