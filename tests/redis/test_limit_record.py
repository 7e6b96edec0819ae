"""The rules of a limit's record, which are the same in Redis and in memory."""

import random

import pytest

from milvaion_worker.runtime.limits.record import UNKNOWN, Answer
from milvaion_worker.runtime.records.client import Call
from tests.support.records import TwinRecords

HOUR = 3_600_000


class Record:
    def __init__(self, twins, amount, period=0, name="a"):
        self._twins, self._name, self._terms = twins, name, (amount, period)

    def __call__(self, *arguments):
        return self._twins.apply(Call("limit", self._name, arguments))

    def take(self, job, *, contends=False, skips_ahead=False, lease=HOUR, front=0):
        """The job's number is its time of arrival, and its place has the same name."""
        standing = job, job, int(contends), int(skips_ahead), front
        return Answer(*self("take", str(job), str(job), *self._terms, lease, *standing))


@pytest.fixture
def twins(redis_server):
    redis_server.start()
    with redis_server.client() as redis:
        yield TwinRecords(redis)


def test_a_free_place_is_the_oldest_contenders_unless_another_insists(twins):
    record = Record(twins, amount=1)
    assert record.take(1).is_granted
    assert not record.take(2, contends=True).is_granted
    record("release", "1")

    assert record.take(3, contends=True)[:2] == (False, 1)
    assert record.take(3, contends=True, skips_ahead=True).is_granted
    assert not record.take(2, contends=True, skips_ahead=True).is_granted


def test_a_job_that_waits_in_the_broker_keeps_its_turn_but_no_place_from_others(twins):
    record = Record(twins, amount=1)
    record.take(1)
    record.take(2, contends=True)
    record("step_back", "2", HOUR)

    assert record.take(3)[3:] == (1, UNKNOWN)
    record("release", "1")
    assert record.take(3).is_granted


def test_a_job_is_found_with_its_turn_only_while_it_is_in_line(twins):
    record, held_since = Record(twins, amount=1), 1_798_700_000_123
    record.take(1)
    record.take(held_since)

    assert (record("find", "1"), record("find", str(held_since))) == ([], [held_since])
    record("leave", str(held_since))
    assert record("find", str(held_since)) == []


def test_a_job_that_leaves_its_instance_with_a_place_is_in_line_again(twins):
    record = Record(twins, amount=1)
    record.take(1)

    record("step_back", "1", HOUR, 1)
    record("step_back", "2", HOUR)

    assert (record("find", "1"), record("find", "2")) == ([1], [])


def test_jobs_that_come_back_too_early_are_spread_over_the_second_half_of_the_line(twins):
    record = Record(twins, amount=1)
    for job in range(1, 11):
        record.take(job)

    assert [record.take(job).behind for job in (2, 4, 6, 8, 10)] == [0, 5, 6, 7, 8]


def test_a_rate_tells_each_job_in_line_the_period_of_its_turn(twins):
    record = Record(twins, amount=2, period=HOUR)

    answers = [record.take(job) for job in range(1, 9)]

    assert [answer.is_granted for answer in answers] == [1, 1, 0, 0, 0, 0, 0, 0]
    assert [round(answer.front_in / HOUR) for answer in answers[3:]] == [1, 2, 2, 3, 3]


def test_a_take_that_is_sent_again_gets_the_same_place(twins):
    record = Record(twins, amount=1)

    assert record.take(1) == record.take(1) == Answer(True, 0)


@pytest.mark.parametrize("seed", range(8))
def test_the_twins_agree_on_any_sequence_of_calls(twins, seed):
    """Leases of a few milliseconds lapse along the way."""
    dice = random.Random(seed)
    record = Record(twins, dice.choice((1, 3)), dice.choice((0, 0, 5, HOUR)))
    record("step_back", "0", HOUR)
    answers = []
    for _ in range(400):
        job, duration = dice.randint(1, 30), dice.choice((2, 10, HOUR))
        # Redis expires a key by a clock of its own, which can be a millisecond behind TIME.
        record("keep", "anchor", HOUR)
        record("keep", "anchor", 0)
        match dice.choice(("take", "take", "take", "release", "release", "keep", "line")):
            case "take":
                contends, skips_ahead = dice.random() < 0.3, dice.random() < 0.3
                options = {"lease": duration, "front": dice.choice((0, 2))}
                answers.append(
                    record.take(job, contends=contends, skips_ahead=skips_ahead, **options)
                )
            case "release":
                for place, _ in list(twins.memory.records["limit:a"].places.times.items())[:2]:
                    record("release", place)
            case "keep":
                record("keep", str(job), duration)
            case "line":
                steps = ("step_back", duration), ("step_back", duration, job)
                verb, *terms = dice.choice((("leave",), ("find",), *steps))
                record(verb, str(job), *terms)

    assert {answer.is_granted for answer in answers} == {0, 1}
