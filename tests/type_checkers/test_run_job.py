TYPED_TEST = """
from dataclasses import dataclass
from typing import Annotated, Any, assert_type
from milvaion_worker import Depends, JobContext, JobRef, Worker, WorkerOptions
from milvaion_worker.testing import AttemptResult, run_job

worker = Worker(WorkerOptions(worker_id="shop"))

@dataclass
class Order:
    cents: int

class Db: ...

@worker.job("ChargeJob")
def charge(ctx: JobContext, order: Order, db: Annotated[Db, Depends(Db)]) -> str:
    return "1"

@worker.job("RefundJob")
async def refund(ctx: JobContext, order: Order) -> int:
    return 1

@worker.job("SweepJob")
def sweep(ctx: JobContext) -> bool:
    return True

@worker.job("PingJob")
async def ping(ctx: JobContext) -> float:
    return 1.0

assert_type(run_job(worker, charge, Order(1)).result, str)
assert_type(run_job(worker, refund, Order(1), isolated=True).result, int)
assert_type(run_job(worker, sweep, retry_count=1).result, bool)
assert_type(run_job(worker, ping).result, float)
assert_type(run_job(worker, JobRef("ChargeJob", data=Order, result=str), Order(1)).result, str)
assert_type(run_job(worker, name="ChargeJob", data=1), AttemptResult[Any])
released: AttemptResult = run_job(worker, "ChargeJob")
assert_type(released.dispatched[0].job_name, str)

run_job(worker, charge, 1)  # wrong
run_job(worker, refund, "1")  # wrong
run_job(worker, charge)  # wrong
run_job(worker, sweep, Order(1))  # wrong
run_job(worker, sweep, isolate=True)  # wrong
"""


def test_run_job_checks_the_data_and_knows_the_result(check_types):
    check_types(TYPED_TEST)
