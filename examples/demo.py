"""`make demo`: one worker, no broker, and each way in which a job can end."""

import json
import os
import sys

import cpu_worker
import http_worker
import local_servers
import mail_worker
import unruly_worker

from milvaion_worker import Status, Worker, WorkerOptions
from milvaion_worker.cli.output.live_view import LiveView, status_name
from milvaion_worker.events import JobEvent
from milvaion_worker.testing import LocalScheduler

worker = Worker(WorkerOptions(worker_id="demo", kill_grace=0.5, job_log_level="WARNING"))
worker.options.logger.disabled = True  # The live view tells the same story.
worker.add_job("SendEmailJob", mail_worker.send_email)
worker.add_job("FetchJob", http_worker.fetch, base_retry_delay=0.2)
worker.add_job("CountPrimesJob", cpu_worker.count_primes)
worker.add_job("SegfaultJob", unruly_worker.segfault, max_retries=0)
worker.add_job("StuckInCJob", unruly_worker.stuck_in_c, execution_timeout=1)


def main() -> int:
    api = os.environ["API_URL"]
    scenes = [
        ("sends mail over SMTP", "SendEmailJob", {"to": "ops@example.com"}, Status.COMPLETED),
        ("retries a busy API", "FetchJob", {"url": f"{api}/rates"}, Status.COMPLETED),
        ("fails for good on a 404", "FetchJob", {"url": f"{api}/gone"}, Status.FAILED),
        ("crashes its process", "SegfaultJob", None, Status.FAILED),
        ("hangs in native code", "StuckInCJob", None, Status.TIMED_OUT),
        ("is cancelled mid-loop", "CountPrimesJob", {"below": 10**12}, Status.CANCELLED),
        ("runs on the same worker", "CountPrimesJob", {"below": 50_000}, Status.COMPLETED),
    ]
    view = LiveView([name for _, name, _, _ in scenes], brief=True)
    worker.on(JobEvent)(view.show)
    outcomes = []
    with LocalScheduler(worker) as scheduler:
        for _, name, data, expected in scenes:
            run = scheduler.dispatch(name, data)
            try:
                outcomes.append(run.wait(0.5 if expected is Status.CANCELLED else None))
            except TimeoutError:
                run.cancel()
                outcomes.append(run.wait())

    print("\nSummary")
    for (story, name, _, _), outcome in zip(scenes, outcomes, strict=True):
        result = json.dumps(outcome.result) if outcome.result else ""
        print(f"  {name:14}  {story:23}  {status_name(outcome.status):9}  {result}".rstrip())
    as_expected = [outcome.status for outcome in outcomes] == [scene[-1] for scene in scenes]
    return 0 if as_expected else 1


if __name__ == "__main__":
    with local_servers.running() as variables:
        os.environ.update(variables)
        sys.exit(main())
