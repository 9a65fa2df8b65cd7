"""Runs the blocks of a page as its reader would type them. `docs/testing.md` lists the marks."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it.token import Token
from pages import place, sections

# Its own ports and host names, no way out, and no process that outlives it.
SANDBOX = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child"]
PRELUDE = Path(__file__).with_name("prelude.sh")
PATIENCE_S = 120

SHELLS = ("sh", "bash", "shell")
MARK = re.compile(r"<!--\s*(not run:|run:|file:|with:|numbers vary)\s*(.*?)\s*-->", re.S)


@dataclass
class Step:
    at: str
    script: str
    shown_output: str | None = None
    numbers_vary: bool = False

    def fails(self) -> bool:
        return (self.shown_output or "").startswith("error:")

    def matches(self, output: str) -> bool:
        """Spaces are folded, and a line of `...` stands for any lines."""
        if self.shown_output is None:
            return True

        def even(text: str) -> list[str]:
            text = re.sub(r"\d+", "0", text) if self.numbers_vary else text
            return [" ".join(line.split()) + "\n" for line in text.strip().splitlines()]

        lines = even(self.shown_output)
        pattern = "".join(r"(.*\n)*" if line == "...\n" else re.escape(line) for line in lines)
        return re.fullmatch(pattern, "".join(even(output))) is not None


@dataclass
class Scene:
    """The steps of one section, which share a shell, a folder and a broker."""

    steps: list[Step] = field(default_factory=list)
    blocks_run: int = 0
    blocks_not_run: int = 0

    def add_block(self, at: str, block: Token, marks: list[tuple[str, str]]) -> None:
        text, marked = block.content, dict(marks)
        for old, _, new in (value.partition(" => ") for kind, value in marks if kind == "with:"):
            if old not in text:
                raise SystemExit(f"{at}: the block has no `{old}` to replace")
            text = text.replace(old, new)

        if marked.get("not run:"):
            self.blocks_not_run += 1
            return
        if name := marked.get("file:"):
            self.steps.append(Step(at, f"printf %s {shlex.quote(text)} >{shlex.quote(name)}"))
        elif block.info in SHELLS:
            self.steps.append(Step(at, text))
        elif block.info == "python":
            self.steps.append(Step(at, shlex.join([sys.executable, "-c", text])))
        elif block.info == "console":
            _, *parts = re.split(r"^\$ ((?:.*\\\n)*.*\n)", text, flags=re.M)
            if not parts:
                raise SystemExit(f"{at}: no line of this console block starts with `$ `")
            for command, output in zip(parts[::2], parts[1::2], strict=True):
                self.steps.append(Step(at, command, output, "numbers vary" in marked))
        elif not block.info or text.startswith("$ "):
            raise SystemExit(f"{at}: call this block `sh` or `console`, or name its language")
        else:
            return
        self.blocks_run += 1

    def script(self) -> str:
        lines = [PRELUDE.read_text()]
        if not any(re.search(r"braidmq (serve|demo)", step.script) for step in self.steps):
            lines.append("braidmq serve")
        for index, step in enumerate(self.steps):
            group = f'{{\n{step.script}\n}} >>"$outputs/{index}" 2>&1'
            lines.append(f"if {group}; then exit 1; fi" if step.fails() else group)
            lines.append(f"passed {index}")
        return "\n".join(lines)

    def run(self, braidmq: Path) -> str | None:
        """Returns the first failure."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "braidmq").symlink_to(braidmq)
            variables = {"PATH": f"{folder}:{os.environ['PATH']}:/usr/sbin:/sbin", "HOME": name}
            ended = subprocess.run(
                ["timeout", "-sKILL", str(PATIENCE_S), *SANDBOX, "bash", "-c", self.script()],
                cwd=folder,
                env=variables,
                input="",
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            for index, step in enumerate(self.steps):
                if not (folder / str(index)).exists():
                    return f"{step.at}: the section's set-up failed:\n{ended.stdout}"
                output = (folder / str(index)).read_text(errors="replace")
                if not (folder / f"{index}.passed").exists():
                    return f"{step.at}: exit status {ended.returncode}:\n{step.script}\n{output}"
                if not step.matches(output):
                    return f"{step.at}: {step.script}shows:\n{step.shown_output}but gave:\n{output}"
        return None


def scenes(page: Path) -> Iterator[Scene]:
    for _, section in sections(page):
        scene = Scene()
        marks: list[tuple[str, str]] = []
        for token in section:
            if token.type == "html_block":
                for kind, value in MARK.findall(token.content):
                    if kind == "run:":
                        scene.steps.append(Step(place(page, token), value))
                    else:
                        marks.append((kind, value))
            elif token.type in ("fence", "code_block"):
                scene.add_block(place(page, token), token, marks)
                marks = []
        yield scene
