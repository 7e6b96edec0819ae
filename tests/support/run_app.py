"""The main program of a worker that a test started: `python run_app.py PICKLE`."""

import pickle
import sys
from pathlib import Path

from milvaion_worker import Worker, WorkerOptions

if __name__ == "__main__":
    app, options = pickle.loads(Path(sys.argv[1]).read_bytes())
    worker = Worker(WorkerOptions(**options))
    app(worker)
    worker.run()
