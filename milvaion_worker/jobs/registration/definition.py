"""A job as the user registered it, validated at registration."""

import re
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from typing import TYPE_CHECKING, Any

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.decoding import DataDecoder, UnfitData
from milvaion_worker.jobs.data.flattening import Schema, flatten
from milvaion_worker.jobs.data.job_form import fit_to_form
from milvaion_worker.jobs.data.schemas import data_schema_of, result_schema_of
from milvaion_worker.jobs.registration.annotations import function_behind
from milvaion_worker.jobs.registration.signature import name_of, read_handler
from milvaion_worker.options import JobOptions
from milvaion_worker.protocol import names
from milvaion_worker.protocol.text import utf16_length

if TYPE_CHECKING:
    from milvaion_worker.jobs.data.explicit_schema import ExplicitSchema

_LONGEST_NAME = 200
_LONGEST_QUEUE_BYTES = 255


class JobDefinition:
    def __init__(self, name: str, handler: Callable[..., Any], options: JobOptions) -> None:
        _check_name(name)
        self.name = name
        self.handler = handler
        self.options = options
        self.shape = read_handler(handler)
        self._decoder = DataDecoder(self.shape.data_type)
        self._data_rules = _explicit("data_schema", options.data_schema)
        result_rules = _explicit("result_schema", options.result_schema)
        self.data_schema = (
            fit_to_form(flatten(self._data_rules.schema))
            if self._data_rules
            else data_schema_of(self.shape.data_type)
        )
        self.result_schema = (
            flatten(result_rules.schema)
            if result_rules
            else result_schema_of(self.shape.result_type)
        )

    @property
    def location(self) -> str:
        code = getattr(function_behind(self.handler), "__code__", None)
        return f"{code.co_filename}:{code.co_firstlineno}" if code else name_of(self.handler)

    def routing_pattern(self, worker_id: str) -> str:
        pattern = self.options.routing_pattern or names.routing_pattern(worker_id, self.name)
        if ".." in pattern:
            raise ConfigurationError(
                f"Its routing pattern {pattern!r} has an empty part, so no dispatch would reach "
                "it. Rename the job or set routing_pattern."
            )
        if len(names.job_queue(pattern).encode()) > _LONGEST_QUEUE_BYTES:
            raise ConfigurationError(
                f"Its queue's name would pass {_LONGEST_QUEUE_BYTES} bytes. "
                "Shorten the job's name or set routing_pattern."
            )
        return pattern

    def arguments_for(self, data: Any, raw_data: str | None = None) -> tuple[Any, ...]:
        """The handler's data argument, if it takes one. Raises `UnfitData`.

        `raw_data` has the digits that the floats in `data` have lost.
        """
        with suppress(RecursionError):
            return self._decode(data, raw_data)
        raise UnfitData("It is nested too deeply")

    def _decode(self, data: Any, raw_data: str | None) -> tuple[Any, ...]:
        matched = self._decoder.match_names(data)
        rules = self._data_rules
        if rules and (
            problem := rules.problem_with(matched.for_schema(rules.field_names), raw_data)
        ):
            raise UnfitData(problem)
        parameter = self.shape.data_parameter
        if parameter is None or (data is None and parameter.default is not Parameter.empty):
            return ()
        return (self._decoder.decode(matched, raw_data),)


def _check_name(name: str) -> None:
    # A colon breaks the scheduler's counter of running jobs.
    well_formed = re.fullmatch(r"[^:\x00-\x1f\ud800-\udfff]+", name) and name == name.strip()
    if not well_formed or utf16_length(name) > _LONGEST_NAME:
        raise ConfigurationError(
            f"A job's name has 1 to {_LONGEST_NAME} characters, "
            "with no colon, no control character and no space at either end."
        )


def _explicit(option: str, source: Schema | str | None) -> "ExplicitSchema | None":
    if source is None:
        return None
    from milvaion_worker.jobs.data.explicit_schema import ExplicitSchema

    return ExplicitSchema(option, source)
