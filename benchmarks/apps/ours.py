import os
from typing import Any

from benchmarks.apps import state
from benchmarks.apps.work import note, work
from milvaion_worker import Defer, JobContext, Worker, WorkerOptions

worker = Worker(WorkerOptions.from_env())
worker.warm_up(state.load)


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


handler, options = handle, {"memory_limit_mb": int(os.environ["BENCH_MEMORY_LIMIT_MB"]) or None}
if concurrency := int(os.environ["BENCH_CONCURRENCY"]):
    from benchmarks.apps import async_work

    handler, options = async_work.work, {"concurrency_per_process": concurrency}
for number in range(int(os.environ["BENCH_NAMES"])):
    worker.add_job(f"Work{number}Job", handler, base_retry_delay=1, **options)

if __name__ == "__main__":
    worker.run()
