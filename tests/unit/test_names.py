import pytest

from milvaion_worker.protocol import names


@pytest.mark.parametrize(
    ("job_name", "stem"),
    [
        ("SendEmailJob", "sendemail"),
        ("SendEmail", "sendemail"),
        ("SendEmailJOB", "sendemail"),
        ("CleanJobJob", "cleanjob"),
        ("JobReport", "jobreport"),
    ],
)
def test_default_names_are_lower_case_and_lose_one_trailing_job(job_name, stem):
    assert names.routing_pattern("Mail-Worker", job_name) == f"mail-worker.{stem}.*"
    assert names.consumer_id(job_name) == f"{stem}-consumer"


@pytest.mark.parametrize(
    ("pattern", "suffix"),
    [("mail-worker.sendemail.*", "mail-worker.sendemail.wildcard"), ("Mail.#", "Mail.all")],
)
def test_a_queue_spells_out_the_wildcards_of_its_pattern(pattern, suffix):
    assert names.job_queue(pattern) == f"scheduled_jobs_queue.{suffix}"


def test_the_default_cancellation_channel_is_the_schedulers():
    channel = names.cancellation_channel(names.DEFAULT_REDIS_KEY_PREFIX)

    assert channel == "Milvaion:JobScheduler:cancellation_channel"
