#!/usr/bin/env python3
"""Runs the commands that the manual shows, and checks its links.

    docs/tools/check.py [PAGE...]

BRAIDMQ names the program, if it is not the debug build. `docs/testing.md` has the rest.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pages import ROOT, every_page
from references import broken_links, stale_summaries, unknown_commands
from scenes import scenes

# Most of a scene's time is spent waiting for a sync or an election.
SCENES_AT_ONCE = 4


def main() -> int:
    built = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/braidmq"
    braidmq = Path(os.environ.get("BRAIDMQ", built)).resolve()
    if not braidmq.is_file():
        sys.exit(f"there is no {braidmq}: run `cargo build`, or set BRAIDMQ")
    named = [Path(name).resolve() for name in sys.argv[1:]]
    pages = named or every_page()

    found = [scene for page in pages for scene in scenes(page)]
    with ThreadPoolExecutor(SCENES_AT_ONCE) as pool:
        outcomes = [pool.submit(scene.run, braidmq) for scene in found if scene.steps]
        faults = [] if named else list(stale_summaries())
        for page in pages:
            faults += [*broken_links(page), *unknown_commands(page, braidmq)]
        faults += filter(None, (outcome.result() for outcome in outcomes))

    for fault in faults:
        print(f"FAILED: {fault}", file=sys.stderr)
    print(
        f"{len(pages)} pages: {sum(scene.blocks_run for scene in found)} blocks run, "
        f"{sum(scene.blocks_not_run for scene in found)} marked as not run, {len(faults)} faults"
    )
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
