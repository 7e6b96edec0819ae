"""The main program of a worker that a test started: `python run_app.py PICKLE`."""

import pickle
import sys
from pathlib import Path

from milvaion_worker import Worker, WorkerOptions

app, options = pickle.loads(Path(sys.argv[1]).read_bytes())
bridge = options.pop("memory_bridge", None)
worker = Worker(WorkerOptions(**options))
app(worker)

if __name__ == "__main__":
    if bridge:
        from tests.support.memory_bridge import run_in_memory

        run_in_memory(worker, bridge)
    else:
        worker.run()
