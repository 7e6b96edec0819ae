"""A job's data and schemas, without a worker."""

import json

from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.options import JobOptions


def definition_of(kind, **options):
    """A job whose handler takes and returns `kind`."""

    def handler(ctx, data: kind) -> kind:
        pass

    return JobDefinition("EchoJob", handler, JobOptions(**options))


def received(kind, text, **options):
    (data,) = definition_of(kind, **options).arguments_for(json.loads(text), text)
    return data
