"""How the server reads a cron expression, and how its database stores JSON."""

import json
import re
from datetime import UTC
from decimal import Decimal

from milvaion_worker.protocol.cron import Cron
from tests.support.rest.envelopes import DATABASE_ERROR, WARNING, Reply, Unhandled, failure

# The grammar is kept apart from the package's, so that the two can disagree.
_VALUE = r"(?:\d\d?|[A-Z]{3})"
_STEP = r"(?:/\d\d?)?"
_TERM = rf"{_VALUE}(?:-{_VALUE})?{_STEP}"
_FIELD = rf"[*?]{_STEP}|{_TERM}(?:,{_TERM})*"
_DAY = rf"{_FIELD}|L(?:-\d\d?)?W?|\d\d?W"
_WEEKDAY = rf"{_FIELD}|{_VALUE}(?:L|#[1-5])"
_CRON = re.compile(" ".join(f"(?:{f})" for f in (_FIELD, _FIELD, _FIELD, _DAY, _FIELD, _WEEKDAY)))


def is_cron(text):
    return text.startswith("@") or bool(_CRON.fullmatch(text.upper()))


def next_run(cron, after):
    try:
        return next(Cron(cron).times_after(after, UTC))
    except ValueError:
        raise Unhandled from None


def is_json(text):
    try:
        json.dumps(json.loads(text), allow_nan=False)
    except ValueError:
        return False
    return True


def as_jsonb(text):
    """Short keys come first, and a number keeps its digits but no exponent or negative zero."""
    return _print(json.loads(text, parse_float=Decimal, parse_int=Decimal))


def _print(value):
    match value:
        case dict():
            keys = sorted(value, key=lambda key: (len(key.encode()), key.encode()))
            return "{" + ", ".join(f"{_print(key)}: {_print(value[key])}" for key in keys) + "}"
        case list():
            return f"[{', '.join(map(_print, value))}]"
        case Decimal():
            return format(value, "zf")
        case str() if "\0" in value:
            raise Reply(200, failure(DATABASE_ERROR, WARNING, 200))
    return json.dumps(value, ensure_ascii=False)
