"""An async job that calls an HTTP API, and tells apart the failures that a retry can cure."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Any

import httpx

from milvaion_worker import Depends, JobContext, PermanentJobError, Worker, WorkerOptions

worker = Worker(WorkerOptions.from_env(worker_id="http-worker"))


@dataclass
class Request:
    url: str


async def open_client() -> AsyncIterator[httpx.AsyncClient]:
    async with httpx.AsyncClient(timeout=10, follow_redirects=True) as client:
        yield client


@worker.job("FetchJob", max_retries=5, base_retry_delay=0.5, execution_timeout=60)
async def fetch(
    ctx: JobContext, request: Request, client: Annotated[httpx.AsyncClient, Depends(open_client)]
) -> Any:
    response = await client.get(request.url)
    problem = f"The server answered {response.status_code} {response.reason_phrase}."
    if response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS:
        raise ConnectionError(problem)
    if response.is_client_error:
        raise PermanentJobError(problem)
    return response.json()


if __name__ == "__main__":
    worker.run()
