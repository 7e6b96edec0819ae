"""Values that make the scheduler drop a message, or jam it. The harness validates each message."""

import json
import math

from tests.support.messages import Status

ODD = "nul \x00 half \ud83d whole 📨"
CLEANED = "nul \ufffd half \ufffd whole 📨"


def test_odd_values_in_results_and_logs_do_not_change_the_outcome(scheduler, start_worker):
    def app(worker):
        @worker.job("TextJob")
        def text(ctx):
            ctx.log(ODD, data={ODD: [ODD, math.nan]})
            return ODD

        worker.add_job("JsonJob", lambda ctx: {ODD: [ODD, math.nan, -math.inf]})

    start_worker(app)

    as_text = scheduler.dispatch("TextJob").wait_until_finished()
    as_json = scheduler.dispatch("JsonJob").wait_until_finished()

    assert as_text.status is as_json.status is Status.COMPLETED
    assert as_text.result == CLEANED
    assert json.loads(as_json.result) == {CLEANED: [CLEANED, None, None]}
    (log,) = as_text.logs
    assert (log["message"], log["data"]) == (CLEANED, {CLEANED: [CLEANED, None]})


def test_odd_exceptions_are_retried_and_reported_like_any_other(scheduler, start_worker):
    def app(worker):
        class Unprintable(Exception):
            def __str__(self):
                raise RuntimeError("broken __str__")

        @worker.job("MailJob", max_retries=1, base_retry_delay=0)
        def mail(ctx):
            ctx.log(Unprintable(), Unprintable(), data={"value": Unprintable()})
            raise ValueError(ODD) if ctx.data == "odd" else Unprintable()

    start_worker(app)

    for data, expected in {"odd": f"ValueError: {CLEANED}", "broken": "Unprintable"}.items():
        occurrence = scheduler.dispatch("MailJob", data).wait_until_finished()
        assert occurrence.status is Status.FAILED
        assert len(occurrence.starts) == 2
        assert expected in occurrence.error[:150]
        assert expected in occurrence.wait_for_dead_letter()["exception"]


def test_odd_text_from_the_scheduler_is_not_sent_back(scheduler, start_worker):
    start_worker(lambda worker: worker.add_job("MailJob", lambda ctx: ctx.data == ODD))

    known = scheduler.dispatch("MailJob", ODD)
    unknown = scheduler.dispatch("MailJob", ODD, jobNameInWorker=ODD, displayName=ODD)
    hidden = scheduler.dispatch("FaxJob", via="MailJob", jobData='{"a": "\ud83d", "a": 1}')

    assert known.wait_until_finished().result == "true"
    assert CLEANED in unknown.wait_until_finished().error
    letter = unknown.wait_for_dead_letter()
    assert letter["displayName"] == letter["jobNameInWorker"] == CLEANED
    assert letter["jobData"] is None
    assert hidden.wait_for_dead_letter()["jobData"] is None
