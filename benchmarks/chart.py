"""Draws docs/benchmarks.svg from the first table of docs/benchmarks.md."""

import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/benchmarks.md"
BARS = {"towpath": "#1f6feb", "dlt in a flow": "#8c959f"}
LEFT, WIDTH, ROW = 320, 400, 36


def drawing(cases):
    scale = WIDTH / max(max(seconds) for _, *seconds in cases)
    size = f'width="{LEFT + WIDTH + 70}" height="{ROW * (len(cases) + 1)}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    yield f'<rect {size} fill="white"/>'
    for at, (name, colour) in enumerate(BARS.items()):
        yield f'<text x="{LEFT + 90 * at}" y="20" fill="{colour}" font-weight="bold">■ {name}</text>'
    for row, (case, *times) in enumerate(cases, 1):
        yield f'<text x="{LEFT - 8}" y="{ROW * row + 17}" text-anchor="end">{escape(case)}</text>'
        for at, (seconds, colour) in enumerate(zip(times, BARS.values(), strict=True)):
            top, length = ROW * row + 13 * at, round(seconds * scale)
            yield f'<rect x="{LEFT}" y="{top}" width="{length}" height="12" fill="{colour}"/>'
            yield f'<text x="{LEFT + length + 5}" y="{top + 10}">{seconds} s</text>'
    yield "</svg>\n"


if __name__ == "__main__":
    table = PAGE.read_text().partition("## Beside dlt")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.+?) \| ([\d.]+) s \| ([\d.]+) s", table, re.MULTILINE)
    cases = [(case, float(ours), float(theirs)) for case, ours, theirs in rows]
    PAGE.with_suffix(".svg").write_text("\n".join(drawing(cases)))
