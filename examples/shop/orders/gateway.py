"""Stands in for a payment gateway."""

import hashlib


class Declined(Exception):
    pass


class Gateway:
    def charge(self, card: str, cents: int, *, key: str) -> str:
        """Return the payment's id. Like a real gateway, it makes one payment for each `key`."""
        if card == "0000":
            raise Declined
        return hashlib.sha256(key.encode()).hexdigest()[:8]
