#!/usr/bin/env python3
"""Draws `docs/rates.svg` from the table under "Rates" in `docs/performance.md`."""

from html import escape

from pages import ROOT, table

SOURCE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/rates.svg"

WIDTH, MARGIN, HEAD, ROW = 760, 16, 56, 58
LONGEST_BAR, BAR_HEIGHT = 560, 13
OURS, THEIRS, FAINT = "#2a6fdb", "#a8b0bb", "#57606a"


def bar(y: int, name: str, rate: int, longest: int, colour: str) -> str:
    length = max(1, round(LONGEST_BAR * rate / longest))
    return (
        f'<rect x="{MARGIN}" y="{y}" width="{length}" height="{BAR_HEIGHT}" fill="{colour}"/>'
        f'<text x="{MARGIN + length + 6}" y="{y + 11}" font-size="12">'
        f'{rate:,} <tspan fill="{FAINT}">{escape(name)}</tspan></text>'
    )


def draw() -> str:
    head, *rows = table(SOURCE, "Rates")
    ours, theirs = head.index("BraidMQ"), head.index("Peer")
    height = HEAD + ROW * len(rows)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{MARGIN}" y="28" font-size="16" font-weight="bold">Deliveries a second '
        f'<tspan font-size="13" font-weight="normal" fill="{FAINT}">'
        "(each workload has its own scale)</tspan></text>",
    ]
    for index, row in enumerate(rows):
        top = HEAD + ROW * index
        rates = [int(row[column].replace(",", "")) for column in (ours, theirs)]
        lines += [
            f'<text x="{MARGIN}" y="{top + 4}">{escape(row[0])}</text>',
            bar(top + 10, "BraidMQ", rates[0], max(rates), OURS),
            bar(top + 25, row[theirs + 1], rates[1], max(rates), THEIRS),
        ]
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw())
