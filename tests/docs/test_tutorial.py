"""The tutorial, followed from top to bottom as a reader would follow it.

A `python` block is saved under the name in its first line. `sh` and `console` blocks are typed into
the terminal that the text has last named in bold. A `text` block is what the running worker prints.
"""

import contextlib
import re
import signal
import socket

import pytest

from tests.docs.shell import Shell
from tests.support import amqp, rest
from tests.support.network import HOST, free_port
from tests.support.rest.accounts import KEY
from tests.support.rest.wiring import wire
from tests.support.workers import PROJECT

PAGE = (PROJECT / "docs/tutorial.md").read_text(encoding="utf-8")
STEP = re.compile(r"^```(\w*)\n(.*?)^```|\*\*(\w+\sterminal|press\sCtrl\+C)\*\*", re.M | re.S)
INSTALLS = ("python3 -m venv ", ". .venv/bin/activate", "pip install ")
STARTS_A_WORKER = ("milvaion-worker dev ", "milvaion-worker run ")
ID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
VARYING = {
    ID: "ID",
    r" *\d+\.\d+ ?s\b": " SECONDS",
    r"(\w{3} )?\d{4}-\d\d-\d\d[ T][\d:.,]+(Z| [A-Z]{3,5}| [+-]\d+)?": "TIME",
    r"(amqp|redis)://\S+": r"\1 URL",
    r"tutorial-\w+": "INSTANCE",
    r"\d+ slot": "N slot",
    r" +\[100%\]": " [100%]",
}


def without_what_varies(text):
    for pattern, name in VARYING.items():
        text = re.sub(pattern, name, text)
    return text


def pattern_of(shown):
    lines = without_what_varies(shown).splitlines()
    return "".join(
        r"(?:.*\n)+?" if line.strip() == "..." else re.escape(f"{line}\n") for line in lines
    )


class Reader:
    def __init__(self, shell, waiter):
        self._shell = shell
        self._waiter = waiter
        self._histories = {"first": [], "second": []}
        """The `cd` and `export` commands of each terminal, which later commands depend on."""
        self._terminal = None
        self._worker = None
        self._worker_terminal = None
        self._worker_shown = ""

    def follow(self, language, block, instruction):
        if instruction.endswith("terminal"):
            self._terminal = instruction.split()[0]
        elif instruction:
            self._stop_worker()
        elif language == "python":
            name = re.match(r"# (\S+)\n", block)[1]
            (self._shell.directory / "tutorial" / name).write_text(block)
        elif language == "sh":
            for command in block.splitlines():
                self._type(command, "")
        elif language == "console":
            for entry in re.split(r"^\$ ", block, flags=re.M)[1:]:
                self._type(*entry.split("\n", 1))
        else:
            assert language == "text"
            self._watch_worker(block)

    def _type(self, command, shown):
        assert self._terminal != self._worker_terminal, f"A worker is in the way of {command}"
        history = self._histories[self._terminal]
        if command.startswith(INSTALLS):
            return
        if command.startswith(("cd ", "export ")):
            history.append(command)
        elif command.startswith(STARTS_A_WORKER):
            self._worker = self._shell.start("\n".join([*history, f"exec {command}"]))
            self._worker_terminal, self._worker_shown = self._terminal, ""
            self._watch_worker(shown)
        else:
            exit_code = 1 if re.search(r"  Failed\b", shown) else 0
            output = self._shell.run("\n".join([*history, command]), exit_code)
            assert re.fullmatch(pattern_of(shown), without_what_varies(output)), (
                f"$ {command}\n{output}\nThe page shows:\n{shown}"
            )
            # A later command may name an id that this one printed.
            ids = zip(re.findall(ID, shown), re.findall(ID, output), strict=True)
            self._shell.substitutes.update(ids)

    def _watch_worker(self, shown):
        self._worker_shown += shown
        pattern = pattern_of(self._shell.substitute(self._worker_shown))
        self._waiter.until(
            lambda: re.match(pattern, without_what_varies(self._worker.output)),
            f"the worker to print:\n{shown}",
        )

    def _stop_worker(self):
        self._worker.send_signal(signal.SIGINT)
        self._shell.wait_for_exit(self._worker)
        self._worker = self._worker_terminal = None


@pytest.fixture
def shell(sandbox, waiter, scheduler, api):
    wire(api, scheduler)
    scheduler.broker.delay_queues = amqp.delay_queues("tutorial")  # So that they are removed.
    substitutes = {
        "8765": free_port(),
        r"amqp://\S+": scheduler.broker.url(),
        r"redis://\S+": scheduler.redis_server.url(),
        r"https://\S+": api.url,
        "your-key": KEY,
    }
    shell = Shell(sandbox, waiter, sandbox.new_directory("reader"), substitutes)
    # If the page fails to set a variable, the worker must not find a developer's own server.
    with contextlib.closing(shell), socket.socket() as unheard:
        unheard.bind((HOST, 0))
        address = f"{HOST}:{unheard.getsockname()[1]}"
        shell.env["MILVAION_RABBITMQ_URL"] = f"amqp://{address}/"
        shell.env["MILVAION_REDIS_URL"] = f"redis://{address}"
        yield shell


@pytest.mark.parametrize("version", [rest.LATE])
def test_a_reader_sees_what_the_tutorial_shows(shell, waiter, scheduler, api):
    reader = Reader(shell, waiter)

    for step in STEP.findall(PAGE):
        reader.follow(*step)

    # What the page says of the dashboard.
    scheduler.catch_up()
    with api.lock:
        api.refresh()
    [definition], [occurrence] = api.store.jobs.values(), api.store.occurrences.values()
    [job_name] = api.store.workers["tutorial"]
    assert f"`tutorial`, with its job `{job_name}`" in PAGE
    assert f"`{definition['displayName']}`" in PAGE
    assert re.search(r"the line `(.*?)`", PAGE)[1] in [log["message"] for log in occurrence["logs"]]
