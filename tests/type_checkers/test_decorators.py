TYPED_APP = """
from collections.abc import Iterator
from typing import assert_type
from milvaion_worker import JobContext, Worker, WorkerOptions
from milvaion_worker.events import JobFailed

worker = Worker(WorkerOptions(worker_id="typed"))

@worker.job("CountJob", max_retries=1)
def count(ctx: JobContext, text: str) -> int:
    return len(text)

@worker.job("FetchJob")
async def fetch(ctx: JobContext) -> bytes:
    return b""

@worker.around_job
def hook(ctx: JobContext) -> Iterator[None]:
    yield

@worker.on(JobFailed)
def alert(event: JobFailed) -> bool:
    return event.will_retry

async def use(ctx: JobContext, event: JobFailed) -> None:
    assert_type(count(ctx, text="a"), int)
    assert_type(await fetch(ctx), bytes)
    assert_type(hook(ctx), Iterator[None])
    assert_type(alert(event), bool)
    count(ctx, 1)  # wrong
    worker.job("TypoJob", max_retry=1)  # wrong
"""


def test_type_checkers_keep_the_decorated_functions_type(check_types):
    check_types(TYPED_APP)
