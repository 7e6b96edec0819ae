"""JSON whose numbers keep all their digits on the way to a step, as they do in Milvaion."""

import json
from decimal import Decimal
from typing import Any

import msgspec

from milvaion_worker.protocol.text import clean_value

_ENCODER = msgspec.json.Encoder(decimal_format="number")


def read_exactly(text: str) -> Any:
    return json.loads(text, parse_float=Decimal)


def write_exactly(value: Any) -> str:
    return _ENCODER.encode(clean_value(value)).decode()
