"""The command that starts an interpreter like this one."""

import os
import subprocess
import sys

JOB_MODULE = "milvaion_worker._spawned"


def command_for(module: str, *arguments: int) -> list[str]:
    """The command calls `main(*arguments)` of `module`, with this interpreter's flags and path."""
    call = f"from {module} import main; main{arguments}"
    # The function with which `multiprocessing` passes on -O, -W, -X and the like.
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    code = f"import sys; sys.path[:] = sys.argv[1:]; {call}"
    return [sys.executable, *flags, "-c", code, *map(os.fspath, sys.path)]
