"""A job that sends mail through the relay at SMTP_HOST and SMTP_PORT."""

import os
import smtplib
from collections.abc import Iterator
from dataclasses import dataclass
from email.message import EmailMessage
from typing import Annotated

from milvaion_worker import Depends, JobContext, PermanentJobError, Worker, WorkerOptions

worker = Worker(WorkerOptions.from_env(worker_id="mail-worker"))


@dataclass
class Email:
    to: str
    subject: str = "Hello"
    body: str = ""


def open_relay() -> Iterator[smtplib.SMTP]:
    with smtplib.SMTP(os.environ["SMTP_HOST"], int(os.environ["SMTP_PORT"]), timeout=30) as relay:
        yield relay


@worker.job("SendEmailJob", max_retries=5, execution_timeout=120)
def send_email(
    ctx: JobContext, email: Email, relay: Annotated[smtplib.SMTP, Depends(open_relay)]
) -> dict[str, str]:
    message = EmailMessage()
    message["From"], message["To"] = "jobs@example.com", email.to
    message["Subject"] = email.subject
    message.set_content(email.body)
    ctx.log("Handing the message to the relay")
    try:
        relay.send_message(message)
    except smtplib.SMTPRecipientsRefused as refusal:
        if all(code >= 500 for code, _ in refusal.recipients.values()):  # 4xx means "later".
            raise PermanentJobError("The relay knows no such mailbox.") from None
        raise
    return {"sent_to": email.to}


if __name__ == "__main__":
    worker.run()
