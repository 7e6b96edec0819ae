"""Leaves each test one configuration for `make test`, and marks the others slow.

The test's name picks the configuration, so that a file still meets them all. The version of Python
shifts the pick, so that runs on several versions cover each other's gaps.
"""

import sys
import zlib
from collections import defaultdict

import pytest

_CONFIGURATION = {"transport", "queue_type", "isolation", "version"}


def keep_one_configuration(items):
    groups = defaultdict(list)
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        if hasattr(item, "callspec") and not marks & {"slow", "every_configuration"}:
            given = item.callspec.params
            others = [] if "one_case" in marks else sorted(given.keys() - _CONFIGURATION)
            case = [(name, id(given[name])) for name in others]
            groups[item.parent, item.originalname, *case].append(item)
    for variants in groups.values():
        pick = zlib.crc32(variants[0].name.encode()) + sys.version_info.minor
        del variants[pick % len(variants)]
        for item in variants:
            item.add_marker(pytest.mark.slow)
