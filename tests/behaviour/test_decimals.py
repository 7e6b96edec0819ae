"""A `Decimal` keeps its digits on every way through a broker."""

from decimal import Decimal

import pytest

BIG = "99999999999999.99"


@pytest.mark.parametrize("transport", ["rabbitmq", "kafka"])
def test_digits_survive_the_reserved_key_a_retry_and_the_dead_letter(scheduler, start_worker):
    def app(worker):
        @worker.job("PayJob", backoff=0)
        def pay(ctx, sums: dict[str, Decimal]):
            ctx.log(f"got {sums['a']} {ctx.raw_data} {ctx.data}")
            raise OSError("The bank is closed.")

    start_worker(app)
    sent = f'{{"a": {BIG}, "__milvaion__": {{"maxAttempts": 2}}}}'

    occurrence = scheduler.dispatch("PayJob", jobData=sent)

    occurrence.wait_for_log(f"""got {BIG} {{"a": {BIG}}} {{'a': 99999999999999.98}}""", count=2)
    assert occurrence.wait_for_dead_letter()["jobData"] == sent
