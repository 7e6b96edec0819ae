"""The page on architecture against the code."""

import re
from pathlib import Path

from milvaion_worker.runtime.attempt.states import TRANSITIONS, Phase

PROJECT = Path(__file__).parents[2]
PAGE = (PROJECT / "docs/architecture.md").read_text()


def name_of(phase):
    return phase.name.title().replace("_", "")


def draw():
    arrows = [
        f"    {name_of(phase)} --> {name_of(row.target)}: {row.label}\n"
        for phase, rows in TRANSITIONS.items()
        for row in rows
    ]
    first = name_of(next(iter(TRANSITIONS)))
    return f"```mermaid\nstateDiagram-v2\n    [*] --> {first}\n{''.join(arrows)}```\n"


def test_the_state_diagram_is_that_of_the_transition_table():
    assert draw() in PAGE, f"Replace the diagram with:\n{draw()}"


def test_each_state_is_explained():
    table = PAGE.split("| State |")[1].split("\n\n")[0]

    explained = re.findall(r"\w+", " ".join(row.split("|")[1] for row in table.splitlines()[2:]))

    assert sorted(explained) == sorted(map(name_of, Phase))


def test_each_file_that_it_names_exists():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.\w+)?)`", PAGE)

    assert paths
    assert [path for path in paths if not any(PROJECT.glob(f"[mt]*/**/{path}"))] == []
