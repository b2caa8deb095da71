"""Chooses the tests of `make test`, which must fit CI's time. `make test-all` runs every one."""

import zlib
from collections import defaultdict

TAKE_TURNS = "reference", "cpu"
FEWEST_CASES = 4


def left_out(items):
    """The exhaustive tests, and for each case of a large test either the reference or the CPU's.

    A checksum decides, since taking turns in order would always skip the same dtype or mode.
    """
    dropped = {item for item in items if item.get_closest_marker("exhaustive")}
    tests = defaultdict(lambda: defaultdict(dict))
    for item in items:
        implementation = getattr(item, "callspec", None) and item.callspec.params.get(
            "implementation"
        )
        if implementation in TAKE_TURNS:
            test, _, label = item.nodeid.partition("[")
            tests[test][label.replace(implementation, "")][implementation] = item
    for cases in tests.values():
        for label, versions in cases.items() if len(cases) >= FEWEST_CASES else ():
            if len(versions) == len(TAKE_TURNS):
                dropped.add(versions[TAKE_TURNS[zlib.crc32(label.encode()) % 2]])
    return dropped
