"""Turn the text that Milvaion keeps of a result back into the value that the job returned."""

import json
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.decoding import DataDecoder, UnfitData
from milvaion_worker.jobs.data.dispatch_data import holds_secret_reference
from milvaion_worker.jobs.data.encoding import UnsendableResult, is_text
from milvaion_worker.protocol.incoming import read_data
from milvaion_worker.protocol.json_text import is_object


def guess_result(text: str | None) -> Any:
    """With no type to go by, text that is JSON counts as JSON."""
    try:
        value = text and json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
    # "NaN", or a hash such as "12e345", parses as a float but does not round-trip, so it is text.
    is_inexact = isinstance(value, float) and msgspec.json.encode(value).decode() != text
    return text if is_inexact else value


def refuse_secret_references_in_result(text: str | None) -> None:
    """For a workflow's step. Milvaion expands references after it has mapped results into data."""
    if text and is_object(text) and holds_secret_reference(text):
        raise UnsendableResult(
            "The job finished, but its result holds {{secret:...}}, which Milvaion would replace "
            "with that secret in a later step. Remove it from the result."
        )


class ResultDecoder:
    def __init__(self, annotation: Any) -> None:
        self.problem: ConfigurationError | None = None
        """Why the type cannot be built from JSON, as a NumPy array cannot. It is then ignored."""
        self._decoders: list[DataDecoder] = []
        try:
            self._decoders = [] if annotation in (Any, object) else _decoders_of(annotation)
        except ConfigurationError as problem:
            self.problem = problem.with_traceback(None)

    def decode(self, text: str | None) -> Any:
        """Raises `UnfitData` if the text is no value of the type."""
        if text is None or not self._decoders:
            return guess_result(text)
        # A worker stores a text as it is, and any other value as JSON.
        value = self._read(*_as_json(text))
        if isinstance(value, UnfitData | None) or is_text(value):
            as_text = self._read(text, None)
            value = value if isinstance(as_text, UnfitData) else as_text
        if isinstance(value, UnfitData):
            raise value
        return value

    def _read(self, value: Any, raw: str | None) -> Any:
        """Returns an `UnfitData` and does not raise it, since the other reading may fit."""
        problems, decoders = [], self._decoders
        if len(decoders) > 1:  # A class that has all the keys beats one that would drop some.
            decoders = sorted(decoders, key=lambda each: each.drops_keys_of(value))
        for decoder in decoders:
            try:
                return decoder.decode_output(value, raw)
            except UnfitData as problem:
                problems.append(problem)
        return problems[0]


def _decoders_of(annotation: Any) -> list[DataDecoder]:
    try:
        return [DataDecoder(annotation, builds_paths=True)]
    except ConfigurationError:
        if get_origin(annotation) not in (Union, UnionType):
            raise
    # msgspec cannot tell classes without a tag apart, so each is tried in turn.
    return [DataDecoder(member, builds_paths=True) for member in get_args(annotation)]


def _as_json(text: str) -> tuple[Any, str | None]:
    try:
        return read_data(text), text
    except ValueError:
        return text, None
