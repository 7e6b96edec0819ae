"""The message that tells the scheduler which jobs a worker has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.json import encode

from milvaion_worker.protocol.limits import INT32_MAX
from milvaion_worker.protocol.outgoing import Instance, Outgoing, Stream
from milvaion_worker.protocol.text import clean_value
from milvaion_worker.version import __version__


@dataclass(frozen=True, kw_only=True)
class Host:
    name: str
    ip_address: str
    cpus: int
    os_version: str
    python_version: str


@dataclass(frozen=True, kw_only=True)
class JobOffer:
    name: str
    routing_pattern: str
    consumer_id: str
    capacity: int
    timeout: float
    data_schema: dict[str, Any] | None
    result_schema: dict[str, Any] | None


def registration(
    instance: Instance,
    host: Host,
    jobs: Sequence[JobOffer],
    *,
    capacity: int,
    version: str,
    heartbeat_interval: float,
) -> Outgoing:
    # These names are case-sensitive, and one float here breaks the scheduler's list of all workers.
    metadata = {
        "IsExternal": False,
        "ExternalScheduler": None,
        "ProcessorCount": host.cpus,
        "OSVersion": host.os_version,
        "RuntimeVersion": f"Python {host.python_version}",
        "HeartbeatInterval": _int32(heartbeat_interval),
        "Sdk": "python",
        "SdkVersion": __version__,
        "JobConfigs": [
            {
                "JobType": job.name,
                "ConsumerId": job.consumer_id,
                "MaxParallelJobs": _int32(job.capacity),
                "ExecutionTimeoutSeconds": _int32(job.timeout),
            }
            for job in jobs
        ],
    }
    fields = {
        "workerId": instance.worker_id,
        "instanceId": instance.instance_id,
        "displayName": f"{instance.worker_id} ({instance.instance_id})",
        "hostName": host.name,
        "ipAddress": host.ip_address,
        "jobTypes": [job.name for job in jobs],
        "routingPatterns": {job.name: job.routing_pattern for job in jobs},
        "jobDataDefinitions": {
            job.name: _json_text(job.data_schema) for job in jobs if job.data_schema
        },
        "jobResultDefinitions": {
            job.name: _json_text(job.result_schema) for job in jobs if job.result_schema
        },
        "maxParallelJobs": _int32(capacity),
        "version": version,
        "metadata": _json_text(metadata),
    }
    body = encode(clean_value(fields))
    return Outgoing(Stream.REGISTRATION, instance.instance_id, body, perishable=True)


def _int32(number: float) -> int:
    return math.ceil(min(number, INT32_MAX))


def _json_text(value: object) -> str:
    return encode(clean_value(value)).decode()
