from milvaion_worker import Jobs
from orders.jobs import jobs as order_jobs  # noqa: F401  Another app's, which is no mistake.

jobs = Jobs()
jobs.add_job("PingJob", lambda ctx: "pong")
