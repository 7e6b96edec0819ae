from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.core.mail import send_mail
from django.db.models import Sum
from django.utils import timezone

from milvaion_worker import JobContext, Jobs
from orders.models import Order

jobs = Jobs()


@dataclass
class Receipt:
    email: str
    cents: int
    payment_id: str


@jobs.job("SendReceiptJob")
def send_receipt(ctx: JobContext, receipt: Receipt) -> None:
    text = f"Thank you. You have paid {receipt.cents / 100:.2f}."
    send_mail(f"Receipt {receipt.payment_id}", text, None, [receipt.email])


@jobs.job("TakingsJob")
def report_takings(ctx: JobContext) -> int:
    since = timezone.now() - timedelta(days=1)
    paid = Order.objects.filter(state=Order.State.PAID, placed_at__gt=since)
    cents: int = paid.aggregate(total=Sum("cents", default=0))["total"]
    send_mail("The day's takings", f"{cents / 100:.2f}", None, [settings.OWNER_EMAIL])
    return cents


jobs.schedule(report_takings, cron="0 22 * * *")
