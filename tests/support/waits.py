"""Jobs that wait. Workers import this, so it stays clear of pytest and pika."""

from milvaion_worker import Defer


def always_hop(worker):
    """On Kafka, a wait would use the delay topic only once hundreds of jobs wait."""
    if worker.options.transport == "kafka":
        from milvaion_worker.transports.kafka import dispatcher

        dispatcher.MOST_ASLEEP = 0


def waiting_app(seconds, *, hops=True):
    """`RetryJob` fails once and `DeferJob` always defers, for so long or as their data says."""

    def app(worker):
        if hops:
            always_hop(worker)

        @worker.job("RetryJob", base_retry_delay=seconds)
        def retry(ctx):
            if not ctx.retry_count:
                raise ConnectionError("the partner is down")
            return f"retry {ctx.retry_count}"

        @worker.job("DeferJob", jobs_per_process=0)
        def defer(ctx):
            raise Defer(ctx.data or seconds)

    return app
