from django.db import models


class Order(models.Model):
    class State(models.TextChoices):
        PLACED = "placed"
        PAID = "paid"
        DECLINED = "declined"

    email = models.EmailField()
    cents = models.PositiveIntegerField()
    card = models.CharField(max_length=40, help_text="The payment gateway's token for the card.")
    state = models.CharField(max_length=10, choices=State.choices, default=State.PLACED)
    placed_at = models.DateTimeField(auto_now_add=True)
