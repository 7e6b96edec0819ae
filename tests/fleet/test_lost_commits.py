import pytest

from tests.support.jobs import succeed

_OFFSET_COMMIT_V9 = b"\0\x08\0\x09"


@pytest.mark.real_kafka
@pytest.mark.parametrize("transport", ["kafka"])
def test_a_short_job_is_marked_done_if_its_commit_is_lost_while_kafka_answers(
    scheduler, start_worker, link, claims
):
    def app(worker):
        worker.add_job("ExportJob", succeed)

    start_worker(app, **link.options)
    link.proxy.swallow_from(_OFFSET_COMMIT_V9)

    occurrence = scheduler.dispatch("ExportJob").wait_until_finished()

    scheduler.wait_until(lambda: _OFFSET_COMMIT_V9 in link.proxy.swallowed, "the commit")
    claims.wait_for(occurrence, owner="done")
