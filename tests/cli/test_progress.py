"""Progress as bars on a terminal, and as lines elsewhere."""

import json
import os
import termios

import pytest

from milvaion_worker import Progress
from milvaion_worker.cli.output.progress_view import ProgressView
from milvaion_worker.protocol.outcomes import Duplicate
from milvaion_worker.protocol.progress import progress_entry
from tests.support.rest import LATE
from tests.support.rest.store import CANCELLED, COMPLETED
from tests.support.workers import PROJECT

CLEAR_SCREEN = "\x1b[2J"


@pytest.mark.posix_only
def test_each_run_has_a_bar_below_the_rows_that_scroll(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, device = os.openpty()
    termios.tcsetwinsize(device, (9, 70))
    lines = []
    with open(screen, "rb", buffering=0) as output, open(device, "w", encoding="ascii") as terminal:
        view = ProgressView(terminal, lambda *line: lines.append(line))

        def drawn():
            print("END", file=terminal, flush=True)
            return output.readline().decode()

        view.update("a", "ImportJob", Progress(1, 4, f"é{CLEAR_SCREEN}\n" + "x" * 99))
        view.update("b", "ScanJob", Progress(7))
        two = drawn()
        for run_id in "cd":
            view.update(run_id, "ScanJob", Progress(9, 3))
        four = drawn()
        view.end("b")
        view.close()
        none = drawn()

    assert "\x1b[1;7r" in two
    assert CLEAR_SCREEN not in two
    assert r"ImportJob  [#####---------------]  1 of 4 (25%): \xe9\x1b[2J\nxxxxxxxx" "\x1b" in two
    assert "\x1b[9;1H\x1b[2KScanJob    7\x1b" in two
    assert "[####################]  9 of 3" in four
    assert "and 2 more" in four
    assert "\x1b[1;" not in none.rpartition("\x1b[r")[2]
    assert lines == [("ScanJob", "7")]


def test_try_prints_the_first_and_last_progress_into_a_pipe_and_keeps_its_json_clean(cli):
    cli.write(
        f"""

        @worker.job("ImportJob")
        def import_rows(ctx):
            for row in range(1, 51):
                ctx.progress(row, 50, {CLEAR_SCREEN!r})
        """
    )

    done = cli("try", "app.py", "ImportJob", "--json", env={"PYTHONPATH": str(PROJECT)})

    assert json.loads(done.stdout)["status"] == "Completed"
    shown = [line.split("progress")[1] for line in done.stderr.splitlines() if "progress" in line]
    assert shown[-1].strip() == r"50 of 50 (100%): \x1b[2J"
    assert len(shown) < 10
    assert "\x1b" not in done.stderr


@pytest.mark.parametrize("version", [LATE])
def test_dispatch_waits_for_a_duplicates_original_and_shows_its_progress(cli, api):
    options = api.options | {"worker_id": "shop"}
    cli.env |= {f"MILVAION_{name.upper()}": value for name, value in options.items()}
    store, entry = api.store, progress_entry(Progress(1, 4, CLEAR_SCREEN))
    original = cli("dispatch", "MailJob", "--idempotency-key", "k").stdout.strip()
    store.log(store.occurrences[original], entry.level, entry.category, entry.message, entry.data)
    mark = Duplicate(original).reason
    store.publish = lambda row: store.end(row["id"], CANCELLED, exception=mark)

    def end_after_three_readings():
        """One finds the original. A reading is shown before the next begins."""
        if sum(call.fields.get("occurrenceId") == original for call in api.calls) > 3:
            store.end(original, COMPLETED, result="7")

    api.refresh = end_after_three_readings

    done = cli("dispatch", "MailJob", "--idempotency-key", "k", "--wait", "--json")

    facts = json.loads(done.stdout)
    assert (done.returncode, facts["result"], facts["duplicate_of"]) == (0, 7, original)
    assert done.stderr.splitlines()[1:] == [r"Progress: 1 of 4 (25%): \x1b[2J"]
    assert "idempotencyKey" in store.occurrences[original]["jobData"]
