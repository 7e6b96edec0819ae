"""The manual against the code, and against itself."""

import dataclasses
import json
import re
from pathlib import Path

import pytest

from milvaion_worker import KafkaOptions, WorkerOptions
from milvaion_worker.options import JobOptions
from milvaion_worker.options.client import ClientOptions

PROJECT = Path(__file__).parents[2]
PAGES = sorted(
    [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md"), *PROJECT.glob("examples/*/*.md")]
)
CONFIGURATION = (PROJECT / "docs/configuration.md").read_text()
VARIABLE = re.compile(r"\bMILVAION_[A-Z_]*[A-Z]\b")


def rows_under(heading):
    section = CONFIGURATION.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = [line.split("|")[1:] for line in section.splitlines() if line.startswith("| `")]
    return {name.strip(" `"): [cell.strip() for cell in cells] for name, *cells in rows}


@pytest.mark.parametrize(
    ("heading", "options"),
    [("WorkerOptions", WorkerOptions), ("KafkaOptions", KafkaOptions), ("Client", ClientOptions)],
)
def test_each_option_is_listed_with_its_variables_and_its_default(heading, options):
    rows = rows_under(heading)

    listed = {name: tuple(re.findall(r"\w+", cells[0])) for name, cells in rows.items()}
    assert listed == {info.name: info.variables for info in options.describe()}
    for field in dataclasses.fields(options):
        if (default := field.default) is not dataclasses.MISSING:
            shown = json.dumps(default) if isinstance(default, str) else default
            assert rows[field.name][1] == f"`{shown}`", field.name


def test_each_job_option_is_listed():
    assert set(rows_under("Job options")) == {info.name for info in JobOptions.describe()}


def test_every_variable_that_the_code_or_a_page_names_is_listed():
    files = [*PAGES, *PROJECT.glob("milvaion_worker/**/*.py"), PROJECT / "Dockerfile"]
    named = {name for file in files for name in VARIABLE.findall(file.read_text())}

    assert named == set(VARIABLE.findall(CONFIGURATION))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
