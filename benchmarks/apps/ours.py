import os
from typing import Any

from benchmarks.apps.work import note, work
from milvaion_worker import Defer, JobContext, Worker, WorkerOptions

worker = Worker(WorkerOptions.from_env())
warmed_state: list[bytes] = []


def make_calls(ctx: JobContext, call: str, count: int) -> None:
    """The time includes that of the loop, and of one more function call for each row."""
    for_row = {
        "number": ctx.save_checkpoint,
        "dict": lambda row: ctx.save_checkpoint({"file": "orders.csv", "row": row, "errors": 0}),
        "progress": lambda row: ctx.progress(row, count, "Importing orders"),
    }[call]
    note()
    for row in range(1, count + 1):
        for_row(row)
    note()


def handle(ctx: JobContext, data: dict[str, Any]) -> None:
    if data["kind"] == "calls":
        make_calls(ctx, data["call"], data["count"])
        raise Defer(3600)
    for number in range(data.get("lines", 0)):
        ctx.log(f"Line {number}")
    work(data["kind"])
    if data["kind"] == "defer":
        raise Defer(3600)
    if data["kind"] == "retry" and not ctx.retry_count:
        raise ConnectionError("the partner is down")


@worker.warm_up
def load() -> None:
    """In objects of 1 kB, as an app's own data would be."""
    warmed_state.extend(os.urandom(1000) for _ in range(int(os.environ["BENCH_WARM_MB"]) * 1000))


memory_limit_mb = int(os.environ["BENCH_MEMORY_LIMIT_MB"]) or None
for number in range(int(os.environ["BENCH_NAMES"])):
    worker.add_job(f"Work{number}Job", handle, memory_limit_mb=memory_limit_mb, base_retry_delay=1)

if __name__ == "__main__":
    worker.run()
