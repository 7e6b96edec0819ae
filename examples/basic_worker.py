"""The smallest useful worker. Set MILVAION_WORKER_ID, then run this file."""

from dataclasses import dataclass

from milvaion_worker import JobContext, PermanentJobError, Worker, WorkerOptions

worker = Worker(WorkerOptions.from_env())


@dataclass
class Email:
    to: str = "postmaster@example.com"
    subject: str = "Hello"


@worker.job("SendEmailJob", max_retries=5, execution_timeout=120)
def send_email(ctx: JobContext, email: Email) -> dict[str, str]:
    if "@" not in email.to:
        raise PermanentJobError("Not an address.")
    ctx.log("Handing the message to the relay")
    return {"queued_for": email.to}


if __name__ == "__main__":
    worker.run()
