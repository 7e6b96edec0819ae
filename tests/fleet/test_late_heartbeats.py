from tests.support.jobs import fail, wait_at
from tests.support.messages import Status


def test_an_earlier_owner_whose_heartbeat_erased_an_ending_reports_its_own(
    scheduler, redis_server, start_worker, start_proxy, link, claims, runs, gate
):
    """It was cut off from both servers, and the broker is back before Redis."""

    def app(worker):
        @worker.job("ExportJob", max_retries=0)
        def export(ctx):
            if runs.note(ctx) == 1:
                wait_at(gate)(ctx)
            fail(ctx)

    to_redis = start_proxy(redis_server.port)
    options = {"redis_url": redis_server.url(port=to_redis.port), **link.options}
    first = start_worker(app, claim_timeout=1, job_heartbeat_interval=0.25, **options)
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.allow_another_run()
    occurrence.wait_for_job_heartbeats(9)  # Long enough for a failure to be remembered as done.
    claims.wait_for(occurrence)
    to_redis.go_down()
    link.go_down(first)
    start_worker(app)
    occurrence.wait_until_finished()
    claims.wait_for(occurrence, owner="done")

    link.proxy.restore()
    scheduler.wait_until(lambda: occurrence.status is Status.RUNNING, "a late heartbeat")
    to_redis.restore()
    first.wait_for_output("Connected to Redis")
    gate.open()

    assert occurrence.wait_until_finished(runs=2).status is Status.FAILED
