import gc

import pytest


async def succeed(ctx):
    ctx.log("ran")


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_finished_attempt_and_its_process_are_freed_without_the_garbage_collector(
    scheduler, start_worker, concurrency
):
    """One that lived long would wait for a full collection, and memory would climb until then."""

    def app(worker):
        from milvaion_worker.events import JobStarted
        from milvaion_worker.execution.child import Child
        from milvaion_worker.transports.interface import Delivery

        gc.disable()
        worker.add_job(
            "ExportJob", succeed, concurrency_per_process=concurrency, jobs_per_process=concurrency
        )

        @worker.on(JobStarted)
        def count_objects(_event):
            kinds = [type(each).__mro__ for each in gc.get_objects()]
            alive = sum(Delivery in kind or Child in kind for kind in kinds)
            print(f"alive: {alive}", flush=True)

    worker = start_worker(app)
    ran = 0

    def are_most_gone():
        nonlocal ran
        scheduler.dispatch("ExportJob").wait_until_finished()
        ran += 1
        worker.wait_for_output("alive: ", ran)
        return int(worker.output.rpartition("alive: ")[2].split()[0]) < ran / 4

    scheduler.wait_until(are_most_gone, "the worker to let go of finished jobs")
