"""Take a JSON object apart, and put one together, with each value kept as text.

Decoding a value and encoding it again would round its numbers to floats.
"""

import json
import re
from collections.abc import Mapping

_DECODER = json.JSONDecoder()
_PUNCTUATION = re.compile(r"\s*[{:,]?\s*")


def is_object(text: str) -> bool:
    return text.lstrip().startswith("{")


def split_object(text: str) -> dict[str, str]:
    """The text of each member, by name. `text` must be a valid JSON object."""
    members = {}
    position = _skip_punctuation(text, 0)
    while text[position] != "}":
        name, position = _DECODER.raw_decode(text, position)
        start = _skip_punctuation(text, position)
        _, end = _DECODER.raw_decode(text, start)
        members[name] = text[start:end]
        position = _skip_punctuation(text, end)
    return members


def join_object(members: Mapping[str, str]) -> str:
    pairs = (f"{json.dumps(name, ensure_ascii=False)}: {text}" for name, text in members.items())
    return "{" + ", ".join(pairs) + "}"


def _skip_punctuation(text: str, position: int) -> int:
    found = _PUNCTUATION.match(text, position)
    return found.end() if found else position
