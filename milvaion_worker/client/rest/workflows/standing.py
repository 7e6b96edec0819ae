"""The standing definitions that a workflow's steps run, also those of other workers."""

from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.definitions import Definitions
from milvaion_worker.errors import RefusedError
from milvaion_worker.jobs.workflows.graph import Graph, JobName


async def find_standing(api: Api, worker_id: str, graph: Graph) -> dict[JobName, list[str]]:
    """The ids of each job's definitions, oldest first."""
    jobs = set(graph.tasks.values())
    rows = {
        owner: await api.jobs_with_prefix(Definitions(owner or worker_id).prefix("dispatch"))
        for owner in {job.worker_id for job in jobs}
    }
    return {
        job: [r.id for r in rows[job.worker_id] if (r.job_type or "").lower() == job.name.lower()]
        for job in jobs
    }


async def ensure_standing(api: Api, worker_id: str, graph: Graph) -> dict[JobName, str]:
    async with api.definitions_lock():  # The sync of schedules creates them too.
        return {
            job: ids[0] if ids else await _create(api, job.worker_id or worker_id, job.name, graph)
            for job, ids in (await find_standing(api, worker_id, graph)).items()
        }


async def _create(api: Api, worker_id: str, job_name: str, graph: Graph) -> str:
    try:
        return await api.create_job(Definitions(worker_id).standing(job_name))
    except RefusedError as refusal:
        raise RefusedError(
            f"The workflow {graph.name} needs {job_name}, which can be set up only while "
            f"the worker {worker_id} is running and has it. {refusal}"
        ) from None
