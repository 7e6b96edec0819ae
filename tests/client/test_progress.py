"""`run.progress()` on a log that is unordered, and that other entries share."""

from milvaion_worker import Progress


def test_the_newest_entry_wins_and_among_those_of_one_moment_the_furthest(api, client):
    run = client.dispatch("MailJob")
    row = api.store.occurrences[run.id]

    def log(second, data, category="Progress"):
        api.store.log(row, "Information", category, "text", data)
        row["logs"][-1]["timestamp"] = f"2026-12-26T13:25:{second}Z"

    assert run.progress() is None
    log(10, {"Done": 9, "Total": 9, "Message": "an earlier attempt"})
    for done in (2, 3.5, 1):
        log(11, {"Done": done, "Total": 9, "Message": None})
    for data in (None, {"Done": "all"}, {"Done": True}, {"Done": 10**400}):
        log(12, data)
    log(12, {"Done": 8}, "UserCode")
    assert run.progress() == Progress(3.5, 9, None)

    log(13, {"Done": 0, "Total": "many", "Message": ["odd"]})
    assert run.progress() == Progress(0)


def test_a_percentage_is_rounded_down_but_not_by_a_floats_error():
    assert str(Progress(0.29, 1)) == "0.29 of 1 (29%)"
    assert str(Progress(1999, 2000, "rows")) == "1,999 of 2,000 (99%): rows"
