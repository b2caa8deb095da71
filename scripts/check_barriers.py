"""Removes each barrier in cuda/ in turn, in a copy of the checkout, and runs the emulator's tests.

A test must fail each time. If none does, the barrier is not needed, or the tests miss its race.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import pytest

from scripts.trial_copy import TrialCopy
from scripts.workshop import ROOT, require

BARRIER = re.compile(r"\b__sync(threads|warp)\([^;]*\)(?=;)")
TESTS = "-m pytest -qx --tb=line --implementations=emulator -k test_rows"
TESTS += " tests/native/test_launch_shapes.py"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    sources = {
        path.relative_to(ROOT): path.read_text() for path in sorted(ROOT.glob("cuda/**/*.*"))
    }
    barriers = [(path, match) for path, text in sources.items() for match in BARRIER.finditer(text)]
    require(barriers, "cuda/ has no barrier")
    verdicts = {}
    with tempfile.TemporaryDirectory() as folder:
        copy = TrialCopy(Path(folder), emulator=True)
        copy.keep_only("")
        copy.build()
        require(copy.python(*TESTS.split()) == 0, "the tests, with every barrier in place")
        for path, match in barriers:
            text = sources[path]
            (copy.folder / path).write_text(text[: match.start()] + text[match.end() :])
            copy.build()
            line = text.count("\n", 0, match.start()) + 1
            verdicts[f"{path}:{line}"] = copy.python(*TESTS.split()) == pytest.ExitCode.TESTS_FAILED
            (copy.folder / path).write_text(text)
    for place, is_caught in verdicts.items():
        print(f"{place}: {'a test fails' if is_caught else 'NO TEST FAILS'} without this barrier")
    sys.exit(not all(verdicts.values()))


if __name__ == "__main__":
    main()
