import os
import sys

from celery import Celery

from benchmarks.apps.work import work

_REPORTING = {
    "task_acks_late": True,
    "task_track_started": True,
    "result_backend": "rpc://",
    "result_persistent": True,
}


def make_app(url: str, queue: str, *, reports: bool) -> Celery:
    app = Celery("bench", broker=url, set_as_current=False)
    app.conf.update(
        _REPORTING if reports else {"task_ignore_result": True},
        broker_transport_options={"confirm_publish": True},
        task_default_queue=queue,
        worker_prefetch_multiplier=16,
        worker_enable_remote_control=False,
    )
    app.task(work, name="work")
    return app


if __name__ == "__main__":
    reports = os.environ["BENCH_REPORTS"] == "True"
    app = make_app(os.environ["BENCH_AMQP_URL"], os.environ["BENCH_QUEUE"], reports=reports)
    app.start(sys.argv[1:])
