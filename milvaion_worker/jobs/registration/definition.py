"""A job as the user registered it, validated at registration."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from inspect import Parameter, formatannotation
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from msgspec.inspect import type_info

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.decoding import DataDecoder, UnfitData
from milvaion_worker.jobs.data.flattening import Schema, flatten
from milvaion_worker.jobs.data.job_form import fit_to_form
from milvaion_worker.jobs.data.results import ResultDecoder
from milvaion_worker.jobs.data.schemas import data_schema_of, result_schema_of
from milvaion_worker.jobs.registration.annotations import function_behind
from milvaion_worker.jobs.registration.call_site import calling_place
from milvaion_worker.jobs.registration.limits import limits_of
from milvaion_worker.jobs.registration.signature import (
    HandlerShape,
    is_async,
    name_of,
    read_handler,
)
from milvaion_worker.options import JobOptions
from milvaion_worker.protocol import names
from milvaion_worker.protocol.limits import LONGEST_NAME
from milvaion_worker.protocol.text import utf16_length

if TYPE_CHECKING:
    from milvaion_worker.jobs.data.explicit_schema import ExplicitSchema
    from milvaion_worker.jobs.registration.job_ref import JobRef

_LONGEST_QUEUE_BYTES = 255


class JobDefinition:
    def __init__(
        self, job: "str | JobRef", handler: Callable[..., Any], options: JobOptions
    ) -> None:
        self.name = job if isinstance(job, str) else job.name
        _check_name(self.name)
        self.worker_id = None if isinstance(job, str) else job.worker_id
        self.handler = handler
        self.options = options
        self.shape = read_handler(handler)
        if options.concurrency_per_process and not is_async(handler):
            raise ConfigurationError(
                "concurrency_per_process needs an `async def` handler, since jobs share a process "
                "by taking turns on its event loop. To reuse processes, set jobs_per_process."
            )
        if not isinstance(job, str):
            self.shape = _with_types_of(job, self.shape)
        self._added_at = calling_place()
        self._decoder = DataDecoder(self.shape.data_type)
        self.limits = tuple(limits_of(self.name, options, self._decoder.root))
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
        _live.add(self)

    @property
    def location(self) -> str:
        code = getattr(function_behind(self.handler), "__code__", None)
        place = f"{code.co_filename}:{code.co_firstlineno}" if code else name_of(self.handler)
        return place if place == self._added_at else f"{place} (added at {self._added_at})"

    @cached_property
    def result_decoder(self) -> ResultDecoder:
        return ResultDecoder(self.shape.result_type)

    @property
    def takes_data(self) -> bool:
        """Whether it has a data parameter, or a type, a schema or a key describes `ctx.data`."""
        is_described = self._data_rules or self.shape.data_type is not Any
        return bool(self.shape.data_parameter or is_described or any(x.key for x in self.limits))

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

    def prepare_decoder(self) -> None:
        self._decoder.prepare()

    def arguments_for(self, data: Any, raw_data: str | None = None) -> tuple[Any, ...]:
        """The handler's data argument, if it takes one. Raises `UnfitData`.

        `raw_data` has the digits that the floats in `data` have lost.
        """
        with suppress(RecursionError):
            return self._decode(data, raw_data)
        raise UnfitData("It is nested too deeply")

    def check_data(self, data: Any, raw_data: str | None) -> None:
        """Raises `UnfitData` also for data, or a key in it, that the handler would not be given."""
        if data is not None and not self.takes_data:
            raise UnfitData("Its handler takes no data. Give it a parameter, or pass its name.")
        self._decoder.refuse_losses(data, raw_data)
        self.arguments_for(data, raw_data)
        for limit in (limit for limit in self.limits if limit.key):
            limit.check_key()
            limit.record_for(raw_data)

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


_live: WeakSet[JobDefinition] = WeakSet()


def live_definitions() -> list[JobDefinition]:
    """Those of every `Jobs` and `Worker` in this process. A handler itself carries no mark."""
    return list(_live)


def _with_types_of(ref: "JobRef", shape: HandlerShape) -> HandlerShape:
    """The reference supplies a type that the handler leaves open, and must agree on the other."""

    def agreed(role: str, declared: Any, own: Any) -> Any:
        if declared is None or _is_same_type(declared, own):
            return own
        if own is not Any:
            raise ConfigurationError(
                f"Its JobRef has {role}={formatannotation(declared)}, and its handler has "
                f"{formatannotation(own)}. Make them the same."
            )
        return declared

    return replace(
        shape,
        data_type=agreed("data", ref.data, shape.data_type),
        result_type=agreed("result", ref.result, shape.result_type),
    )


def _is_same_type(first: Any, second: Any) -> bool:
    """However each is spelt, as with `List` for `list`."""
    with suppress(TypeError, NameError, RecursionError):
        return bool(first == second or type_info(first) == type_info(second))
    return False


def _check_name(name: str) -> None:
    # A colon breaks the scheduler's counter of running jobs.
    well_formed = re.fullmatch(r"[^:\x00-\x1f\ud800-\udfff]+", name) and name == name.strip()
    if not well_formed or utf16_length(name) > LONGEST_NAME:
        raise ConfigurationError(
            f"A job's name has 1 to {LONGEST_NAME} characters, "
            "with no colon, no control character and no space at either end."
        )


def _explicit(option: str, source: Schema | str | None) -> "ExplicitSchema | None":
    if source is None:
        return None
    from milvaion_worker.jobs.data.explicit_schema import ExplicitSchema

    return ExplicitSchema(option, source)
