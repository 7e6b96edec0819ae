"""The shapes of a job's data and result, as far as its handler or its `JobRef` tells them."""

import functools
import json
from typing import Any

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.jobs.registration.job_ref import JobRef
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.jobs.workflows.fitting import misfit
from milvaion_worker.jobs.workflows.shapes import ANY, Shape, shape_of_type, union
from milvaion_worker.jobs.workflows.step_data import Path, StepData

Declaration = JobDefinition | JobRef | None


def result_shape(job: Declaration) -> Shape:
    if isinstance(job, JobDefinition):
        schema = job.result_schema if job.options.result_schema else None
        return shape_of_type(job.shape.result_type, is_input=False, schema=schema)
    return shape_of_type(job.result or Any, is_input=False) if job else ANY


def fit_data(data: StepData, target: Target) -> list[Path]:
    """Raises `ConfigurationError` unless the job takes whatever the data can come to.

    Returns where a result can put a null that the job takes. Elsewhere, its default applies.
    """
    job = target.declaration
    if isinstance(job, JobDefinition) and not job.takes_data:
        if data.bindings or data.constants:
            raise ConfigurationError(
                "Its handler takes no data. Give it a parameter, or use after=."
            )
        return []
    wanted = _data_shape(job)
    if not wanted.kinds & {"object", "any"}:
        raise ConfigurationError(
            f"The job takes {wanted}, and Milvaion passes an object to every step. "
            "Let it take a dataclass or the like."
        )
    if problem := misfit(data.shape, wanted):
        raise ConfigurationError(f"Its data does not fit. {problem}")
    if not data.bindings:  # With nothing left open, the type's own validators can run.
        target.check_data(json.dumps(data.constants))
    return [
        path
        for path, field in data.bindings.items()
        if field._step is not None and field._member.shape.may_be_null
        if functools.reduce(_inner_shape, path, wanted).may_be_null
    ]


def _inner_shape(shape: Shape, key: str) -> Shape:
    objects = (each for each in shape.choices if each.kind == "object")
    inner = [o.members[name].shape if (name := o.name_for(key)) else o.rest for o in objects]
    return union(*list(filter(None, inner)) or [ANY])


def _data_shape(job: Declaration) -> Shape:
    if isinstance(job, JobDefinition):
        schema = job.data_schema if job.options.data_schema else None
        return shape_of_type(job.shape.data_type, is_input=True, schema=schema)
    return shape_of_type(job.data or Any, is_input=True) if job else ANY
