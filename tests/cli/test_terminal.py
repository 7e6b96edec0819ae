"""`try` on a pseudo-terminal, typed at as a user would."""

import contextlib
import os
import subprocess
import sys
import termios

import pytest

CTRL_C = "\x03"
# A terminal turns Ctrl+C into a signal only for the session that it controls.
TAKE_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)
QUIT = "q\ny\n" if sys.version_info >= (3, 14) else "q\n"
DEBUGGED = """
    @worker.job("DebugJob", execution_timeout=0.001)
    def debug(ctx):
        secret = 6 * 7
        breakpoint()
        return "went on"
"""


class Terminal:
    def __init__(self, cli, waiter, arguments, env):
        self._waiter = waiter
        self._screen = b""
        self._keyboard, self.device = os.openpty()
        os.set_blocking(self._keyboard, False)
        self._process = subprocess.Popen(
            [sys.executable, "-c", TAKE_TERMINAL, cli.program, "try", "app.py", *arguments],
            cwd=cli.directory,
            env=cli.env | {"TERM": "xterm"} | env,
            stdin=self.device,
            stdout=self.device,
            stderr=self.device,
            start_new_session=True,
        )
        waiter.witnesses.append(self.screen)

    def screen(self):
        with contextlib.suppress(BlockingIOError):
            while chunk := os.read(self._keyboard, 65536):
                self._screen += chunk
        return self._screen.decode(errors="replace")

    def type_after(self, text, keys):
        self._waiter.until(lambda: text in self.screen(), repr(text))
        os.write(self._keyboard, keys.encode())

    def exit_code(self):
        self._waiter.until(lambda: self.screen() and self._process.poll() is not None, "the exit")
        return self._process.returncode

    def close(self):
        self._process.kill()
        self._process.wait()
        os.close(self._keyboard)
        os.close(self.device)


@pytest.fixture
def try_on_terminal(cli, waiter):
    with contextlib.ExitStack() as terminals:
        yield lambda *arguments, **env: terminals.enter_context(
            contextlib.closing(Terminal(cli, waiter, arguments, env))
        )


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_obeys_no_color_and_a_job_cannot_drive_the_terminal(cli, try_on_terminal, no_color):
    cli.write(
        r"""
        TEXT = "\x1b[2J\x9b\x07"

        @worker.job("LoudJob")
        def loud(ctx):
            ctx.log(TEXT, data={TEXT: TEXT})
            if not ctx.retry_count:
                raise ValueError(TEXT)
            return TEXT
        """
    )

    terminal = try_on_terminal("LoudJob", NO_COLOR=no_color)

    assert terminal.exit_code() == 0
    assert (
        ("\x1b[32mCompleted" in terminal.screen())
        == ("\x1b" in terminal.screen())
        == (not no_color)
    )
    assert r"\x1b[2J\x9b\x07" in terminal.screen()
    assert [raw for raw in ("\x1b[2J", "\x9b", "\x07") if raw in terminal.screen()] == []


@pytest.mark.parametrize(
    ("body", "cue"), [("ctx.log('asleep'); signal.pause()", "asleep"), ("1 / 0", "in 3000 s\r")]
)
def test_ctrl_c_cancels_a_job_that_runs_or_waits(cli, try_on_terminal, body, cue):
    cli.write(f"import signal\n@worker.job('SlowJob', backoff=3000)\ndef slow(ctx): {body}")
    terminal = try_on_terminal("SlowJob", "--wait")

    terminal.type_after(cue, CTRL_C)

    assert terminal.exit_code() == 1
    assert "Cancelled" in terminal.screen()


def test_a_breakpoint_gets_the_keyboard_and_outlasts_the_timeout(cli, try_on_terminal):
    cli.write(DEBUGGED)
    terminal = try_on_terminal("DebugJob", "--in-process")

    terminal.type_after("(Pdb)", "p f'<{secret}>'\n")
    terminal.type_after("<42>", "c\n")

    assert terminal.exit_code() == 0
    assert "went on\r" in terminal.screen()


@pytest.mark.parametrize(("keys", "ending"), [(QUIT, "debugger was quit"), (CTRL_C, "Cancelled")])
def test_leaving_the_debugger_ends_the_job_and_restores_the_echo(
    cli, try_on_terminal, keys, ending
):
    cli.write(DEBUGGED)
    terminal = try_on_terminal("DebugJob", "--in-process", MILVAION_KILL_GRACE_SECONDS="0.1")

    terminal.type_after("(Pdb)", keys)

    assert terminal.exit_code() == 1
    assert ending in terminal.screen()
    assert termios.tcgetattr(terminal.device)[3] & termios.ECHO
