"""Checks that what the pages refer to exists: files, headings, commands, flags and figures."""

import re
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import chart
from pages import README, ROOT, anchors, every_page, place, spans, table, tokens


def links(page: Path) -> Iterator[tuple[str, Path, str]]:
    """The place, the file and the anchor of each relative link."""
    for at, span in spans(page):
        if span.type in ("link_open", "image"):
            url = urlsplit(str(span.attrs.get("href") or span.attrs.get("src")))
            if not url.scheme:
                target = (page.parent / unquote(url.path)).resolve() if url.path else page
                yield at, target, url.fragment


def broken_links(page: Path) -> Iterator[str]:
    for at, target, anchor in links(page):
        if not target.exists():
            yield f"{at}: there is no {target}"
        elif anchor and target.suffix == ".md" and anchor not in anchors(target):
            yield f"{at}: {target.name} has no heading #{anchor}"


@cache
def usage(braidmq: Path, command: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """A command's subcommands and flags."""
    text = subprocess.check_output([braidmq, *command, "--help"], text=True)
    listed = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    flags = re.findall(r"^ +(?:-\w, )?(--[\w-]+)", text, re.M)
    return re.findall(r"^  (\S+)", listed, re.M), flags


def unknown_words(braidmq: Path, words: list[str]) -> list[str]:
    command: tuple[str, ...] = ()
    for word in words:
        subcommands, _ = usage(braidmq, command)
        if not subcommands or not re.fullmatch(r"[a-z][a-z-]*", word):
            break
        if word not in subcommands:
            return [word]
        command += (word,)
    named = [word.partition("=")[0] for word in words if re.match(r"--\w", word)]
    return [flag for flag in named if flag not in usage(braidmq, command)[1]]


def unknown_commands(page: Path, braidmq: Path) -> Iterator[str]:
    """Covers the commands within sentences, and those of blocks that are not run."""
    code = [(at, span) for at, span in spans(page) if span.type == "code_inline"]
    code += [(place(page, token), token) for token in tokens(page) if token.type == "fence"]
    for at, token in code:
        text = token.content.replace("\\\n", " ")
        for line in re.findall(r"(?:^|[$|] )braidmq ([^\n#|;&>]*)", text, re.M):
            for word in unknown_words(braidmq, line.split()):
                yield f"{at}: `braidmq {line.strip()}` has the unknown word `{word}`"


def stale_summaries() -> Iterator[str]:
    """The README and the chart repeat what the pages hold."""
    linked = {target for _, target, _ in links(README)}
    for page in every_page():
        if page != README and page not in linked:
            yield f"README.md does not link to {page.relative_to(ROOT)}"

    figure = re.compile(r"\d+(?:[,.]\d+)+")
    measured = figure.findall(chart.SOURCE.read_text())
    for row in table(README, "Speed"):
        for number in figure.findall(" ".join(row[1:])):
            if number not in measured:
                yield f"README.md has the figure {number}, and {chart.SOURCE.name} does not"

    if chart.CHART.read_text() != chart.draw():
        yield f"{chart.CHART.relative_to(ROOT)} is stale: run docs/tools/chart.py"
