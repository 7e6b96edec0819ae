from milvaion_worker import Worker, WorkerOptions
from orders.jobs import jobs

worker = Worker(WorkerOptions(worker_id="own", api_url="http://127.0.0.1:1", isolation="spawn"))
worker.include(jobs)
