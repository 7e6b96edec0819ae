import dataclasses
import itertools
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from milvaion_worker import ConfigurationError
from milvaion_worker.protocol.cron import Cron
from milvaion_worker.worker import app_of


@dataclasses.dataclass
class Rates:
    base: str = "EUR"


@pytest.fixture
def declare(worker):
    def fetch(ctx, rates: Rates):
        return rates.base

    def declare(job="RatesJob", **options):
        worker.schedule(job, **options)
        return app_of(worker).schedules[-1]

    worker.add_job("RatesJob", fetch)
    return declare


@pytest.mark.parametrize(
    ("options", "expression"),
    [
        ({"cron": "30 6 1 * *"}, "0 30 6 1 * *"),
        ({"cron": " 30\t6 *  * mon-fri\r\n"}, "0 30 6 * * MON-FRI"),
        ({"cron": "15 0 0 13 * 5"}, "15 0 0 13 * 5"),
        ({"cron": "@daily"}, "0 0 0 * * *"),
        ({"every": "15s"}, "*/15 * * * * *"),
        ({"every": "60s"}, "0 */1 * * * *"),
        ({"every": " 10 m "}, "0 */10 * * * *"),
        ({"every": "0.5h"}, "0 */30 * * * *"),
        ({"every": timedelta(minutes=120)}, "0 0 */2 * * *"),
        ({"every": "24h", "timezone": UTC}, "0 0 0 * * *"),
    ],
)
def test_a_timing_becomes_six_fields(declare, options, expression):
    assert declare(**options).cron.expression == expression


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({}, "exactly one of cron and every"),
        ({"cron": "@daily", "every": "1d"}, "exactly one of cron and every"),
        ({"every": "45s"}, "Use '30s' or '1m',"),
        ({"every": "7m"}, "Use '6m' or '10m',"),
        ({"every": "90m"}, "Use '1h' or '2h',"),
        ({"every": "2d"}, "Use '1d',"),
        ({"every": timedelta()}, "Use '1s',"),
        ({"every": "10"}, "such as '10m'"),
        ({"every": "1M"}, "such as '10m'"),
        ({"every": "1d", "timezone": "Europe/Berlin"}, "write cron='0 0 0 * * *'"),
        ({"cron": "* * * *"}, "4 field(s)"),
        ({"cron": "0 24 * * *"}, "hour cannot be '24'"),
        ({"cron": "*/90 * * * *"}, "steps up to 59"),
        ({"cron": "0 0 1,L * *"}, "day of month cannot be '1,L'"),
        ({"cron": "0 0 * * MON1"}, "day of week cannot be"),
        ({"cron": "*/15,50 * * * *"}, "no * or ? in a list. Write 0-59 in its place"),
        ({"cron": "0 0,*/5 * * *"}, "no * or ? in a list. Write 0-23 in its place"),
        ({"cron": "0 0 1,? * *"}, "no * or ? in a list. Write 1-31 in its place"),
        ({"cron": "0 0 * * */mon"}, "only a number after / or #"),
        ({"cron": "0 0 * JAN-DEC/FEB *"}, "only a number after / or #"),
        ({"cron": "0 0 * * FRI#TUE"}, "only a number after / or #"),
        ({"cron": "005 * * * *"}, "more than two digits"),
        ({"cron": "1-005 * * * *"}, "more than two digits"),
        ({"cron": "*/005 * * * *"}, "more than two digits"),
        ({"cron": "0 0 30 2 *"}, "no date matches"),
        ({"cron": "0 9 1 * MON"}, "declare '0 9 1 * *' and '0 9 * * MON'"),
        ({"cron": ",".join(map(str, range(50))) + " * * * *"}, "100 characters"),
        ({"cron": "@daily", "timezone": "europe/berlin"}, "Did you mean 'Europe/Berlin'"),
        ({"job": "RateJob", "every": "1m"}, "Did you mean 'RatesJob'"),
        ({"every": "1m", "data": {"base": 1}}, "$.base"),
        ({"every": "1m", "data": {"base": "{{secret:x}}"}}, "allow_secret_references"),
    ],
)
def test_what_milvaion_cannot_run_is_refused_with_what_works(declare, options, remedy):
    with pytest.raises(ConfigurationError, match="Cannot schedule") as raised:
        declare(**options)

    assert remedy in str(raised.value)


def test_two_schedules_of_one_job_need_names(declare):
    declare(every="1h")
    with pytest.raises(ConfigurationError, match="name="):
        declare(every="1d")

    assert declare("ratesjob", every="1d", name="usd", data=Rates("USD")).title == "RatesJob:usd"


def next_runs(expression, after, zone=UTC, form="%m-%d %H:%M"):
    moment = datetime.fromisoformat(after).replace(tzinfo=UTC)
    return [
        f"{due:{form}}" for due in itertools.islice(Cron(expression).times_after(moment, zone), 3)
    ]


@pytest.mark.parametrize(
    ("expression", "runs"),
    [
        ("0 */24 * * * *", ["01-01 00:24", "01-01 00:48", "01-01 01:00"]),
        ("0 0-59/25,05 * * * *", ["01-01 00:05", "01-01 00:25", "01-01 00:50"]),
        ("00 00 ?/08 * JAN/02 *", ["01-01 08:00", "01-01 16:00", "01-02 00:00"]),
        ("0 0 0 13 * FRI", ["02-13 00:00", "03-13 00:00", "11-13 00:00"]),
        ("0 0 23-1 ? * *", ["01-01 01:00", "01-01 23:00", "01-02 00:00"]),
        ("0 0 0 * * SAT-MON/2", ["01-03 00:00", "01-05 00:00", "01-10 00:00"]),
        ("0 0 0 * * 7", ["01-04 00:00", "01-11 00:00", "01-18 00:00"]),
        ("0 0 0 L * *", ["01-31 00:00", "02-28 00:00", "03-31 00:00"]),
        ("0 0 0 L-2 * *", ["01-29 00:00", "02-26 00:00", "03-29 00:00"]),
        ("0 0 0 LW * *", ["01-30 00:00", "02-27 00:00", "03-31 00:00"]),
        ("0 0 0 1W JUL-SEP *", ["07-01 00:00", "08-03 00:00", "09-01 00:00"]),
        ("0 0 0 * * FRIL", ["01-30 00:00", "02-27 00:00", "03-27 00:00"]),
        ("0 0 0 * * MON#2", ["01-12 00:00", "02-09 00:00", "03-09 00:00"]),
    ],
)
def test_next_runs_follow_milvaions_dialect(expression, runs):
    assert next_runs(expression, "2026-01-01") == runs


def test_a_skipped_time_does_not_run_and_a_repeated_one_runs_once():
    berlin, form = ZoneInfo("Europe/Berlin"), "%d %H:%M%z"

    spring = next_runs("30 2 * * *", "2026-03-28", berlin, form)
    autumn = next_runs("30 2 * * *", "2026-10-25", berlin, form)
    within_the_repeat = next_runs("30 2 * * *", "2026-10-25 01:10", berlin, form)

    assert spring == ["28 02:30+0100", "30 02:30+0200", "31 02:30+0200"]
    assert autumn == ["25 02:30+0200", "26 02:30+0100", "27 02:30+0100"]
    assert within_the_repeat[0] == "26 02:30+0100"
