"""Compares a suite's results with its list of expected failures, `expected/SUITE.toml`."""

import re
import tomllib
from dataclasses import dataclass

from .running import ROOT, Result


@dataclass(frozen=True)
class Difference:
    """Tests that fail for one reason. `symptom` is a regular expression for how they fail."""

    reason: str
    symptom: str
    tests: list[str]


def expected_failures(suite: str) -> dict[str, Difference]:
    file = ROOT / "expected" / f"{suite}.toml"
    tables = tomllib.loads(file.read_text())["difference"] if file.exists() else []
    differences = [Difference(**table) for table in tables]
    return {test: difference for difference in differences for test in difference.tests}


def complaints(results: list[Result], expected: dict[str, Difference], is_whole: bool) -> list[str]:
    """All that is not as listed. An entry that no longer applies counts, so lists stay true."""
    found = []
    for result in results:
        difference = expected.get(result.test)
        if result.outcome != "failed":
            continue
        if not difference:
            found.append(f"{result.test} failed:\n{result.detail[-3000:]}")
        elif not re.search(difference.symptom, result.detail):
            found.append(f"{result.test} failed, but not as listed:\n{result.detail[-3000:]}")
    ran = {result.test for result in results}
    failed = {result.test for result in results if result.outcome == "failed"}
    for test in sorted(expected.keys() - failed):
        if test in ran or is_whole:
            found.append(f"{test} is listed as failing, but did not fail")
    if not any(result.outcome == "passed" for result in results):
        found.append("no test passed")
    return found
