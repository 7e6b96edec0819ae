"""Turn the text that Milvaion keeps of a result back into the value that the job returned."""

import json
from contextlib import suppress
from typing import Any

import msgspec

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.decoding import DataDecoder, UnfitData


def guess_result(text: str | None) -> Any:
    """With no type to go by, text that is JSON counts as JSON."""
    try:
        value = text and json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
    # "NaN", or a hash such as "12e345", parses as a float but does not round-trip, so it is text.
    is_text = isinstance(value, float) and msgspec.json.encode(value).decode() != text
    return text if is_text else value


class ResultDecoder:
    def __init__(self, annotation: Any) -> None:
        self._decoder = None
        # A handler may return what cannot be built from JSON, such as a NumPy array.
        with suppress(ConfigurationError):
            self._decoder = None if annotation in (Any, object) else DataDecoder(annotation)

    def decode(self, text: str | None) -> Any:
        """Raises `UnfitData` if the text is no value of the type."""
        if text is None or self._decoder is None:
            return guess_result(text)
        *first, last = _readings_of(text)
        for value, raw in first:
            with suppress(UnfitData):
                return self._decoder.decode(self._decoder.match_names(value), raw)
        return self._decoder.decode(self._decoder.match_names(last[0]), last[1])


def _readings_of(text: str) -> list[tuple[Any, str | None]]:
    """Each value that the text can stand for, with its JSON. A job's text is stored unquoted."""
    try:
        value = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return [(text, None)]
    if isinstance(value, str) or value is None:
        return [(text, None), (value, text)]
    # The JSON comes last as well, since its error names the field that does not fit.
    return [(value, text), (text, None), (value, text)]
