#!/usr/bin/env python3
"""Prints the licences of the crates that are linked into the program, each text once."""

import json
import re
import subprocess
import sys
from pathlib import Path

NOTICE = re.compile(r"(licen[cs]e|copying|copyright|notice)", re.IGNORECASE)
RULE = "=" * 79


def cargo(arguments: str) -> str:
    command = ["cargo", *arguments.split(), "--locked"]
    return subprocess.check_output(command, cwd=Path(__file__).parent.parent, text=True)


def notices(folder: Path) -> list[str]:
    """The texts of a crate, and of the libraries that it carries in its own folders."""
    paths = (path for path in sorted(folder.rglob("*")) if NOTICE.match(path.name))
    files = (path for path in paths if path.is_file() and path.suffix != ".rs")
    return [path.read_text("utf-8", "replace").strip() for path in files]


def main() -> None:
    tree = cargo("tree --package braidmq --edges normal,no-proc-macro --prefix none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(cargo("metadata --format-version 1 --filter-platform host-tuple"))
    lines: list[str] = []
    holders: dict[str, list[str]] = {}
    for package in metadata["packages"]:
        name = f"{package['name']} v{package['version']}"
        if name not in linked or not package["source"]:
            continue
        texts = notices(Path(package["manifest_path"]).parent)
        lines.append(f"{name}: {package['license'] or 'see its text'}")
        if not texts:
            authors = ", ".join(package["authors"]) or "its authors"
            lines.append(f"    By {authors}. It comes with no text; see {package['repository']}")
        for text in dict.fromkeys(texts):
            holders.setdefault(text, []).append(name)
    for text, names in holders.items():
        lines += ["", RULE, *names, RULE, "", text]
    sys.stdout.buffer.write("\n".join([*lines, ""]).encode())


if __name__ == "__main__":
    main()
