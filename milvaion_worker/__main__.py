"""`python -m milvaion_worker` is `milvaion-worker`."""

from milvaion_worker.cli import main

if __name__ == "__main__":
    main(prog_name="milvaion-worker")
