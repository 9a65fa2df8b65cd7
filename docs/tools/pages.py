"""The manual's pages, read as GitHub reads them."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"


def every_page() -> list[Path]:
    patterns = ["*.md", "docs/**/*.md", "examples/*.md"]
    return sorted(page for pattern in patterns for page in ROOT.glob(pattern))


@cache
def tokens(page: Path) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def place(page: Path, token: Token) -> str:
    return f"{page.relative_to(ROOT)}:{token.map[0] + 1 if token.map else 1}"


def plain(inline: Token) -> str:
    parts = inline.children or []
    return "".join(part.content for part in parts if part.type in ("text", "code_inline"))


def spans(page: Path) -> Iterator[tuple[str, Token]]:
    """Each link, image and piece of code within a line, with its place."""
    for token in tokens(page):
        for child in token.children or []:
            yield place(page, token), child


def sections(page: Path) -> Iterator[tuple[str, list[Token]]]:
    """Each heading, with all that stands between it and the next of any level."""
    found = tokens(page)
    starts = [index for index, token in enumerate(found) if token.type == "heading_open"]
    for start, end in zip(starts, [*starts[1:], len(found)], strict=True):
        yield plain(found[start + 1]), found[start:end]


def anchors(page: Path) -> set[str]:
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title, _ in sections(page)}


def table(page: Path, heading: str) -> list[list[str]]:
    """The rows of the first table under a heading, its head included."""
    rows: list[list[str]] = []
    for token in dict(sections(page))[heading]:
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline" and rows:
            rows[-1].append(plain(token))
        elif token.type == "table_close":
            break
    return rows
