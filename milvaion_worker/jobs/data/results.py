"""Turn the text that Milvaion keeps of a result back into the value that the job returned."""

import json
from contextlib import suppress
from typing import Any

import msgspec

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.decoding import DataDecoder, UnfitData
from milvaion_worker.jobs.data.encoding import is_text
from milvaion_worker.protocol.incoming import read_data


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
        if annotation not in (Any, object):
            # A handler may return what cannot be built from JSON, such as a NumPy array.
            with suppress(ConfigurationError):
                self._decoder = DataDecoder(annotation, builds_paths=True)

    def decode(self, text: str | None) -> Any:
        """Raises `UnfitData` if the text is no value of the type."""
        if text is None or self._decoder is None:
            return guess_result(text)
        # A worker stores a text as it is, and any other value as JSON.
        as_text, as_json = self._read(text, None), self._read(*_as_json(text))
        is_other_value = not (isinstance(as_json, UnfitData | None) or is_text(as_json))
        value = as_json if is_other_value or isinstance(as_text, UnfitData) else as_text
        if isinstance(value, UnfitData):
            raise value
        return value

    def _read(self, value: Any, raw: str | None) -> Any:
        """Returns an `UnfitData` and does not raise it, since the other reading may fit."""
        assert self._decoder
        try:
            return self._decoder.decode(self._decoder.match_names(value), raw)
        except UnfitData as problem:
            return problem


def _as_json(text: str) -> tuple[Any, str | None]:
    try:
        return read_data(text), text
    except ValueError:
        return text, None
