import asyncio
import logging
import os
import signal

from shop.tasks_api import signals, task

from orders.models import Order

logger = logging.getLogger("orders")


class OutOfStock(Exception):
    pass


@task
def echo(*args, **kwargs):
    return kwargs.get("only", [args, kwargs])


@task(queue_name="mail")
async def echo_later(value):
    await asyncio.sleep(0)
    if value == "raise":
        raise OutOfStock
    return value


@task
def fail():
    raise OutOfStock("no pears")


@task(takes_context=True)
def fail_once(context, name):
    if context.attempt == 1:
        raise KeyError(name)
    return [context.attempt, context.task_result.id, context.task_result.args]


@task
def return_object():
    return object()


@task
def overrun():
    signal.pause()


@task
async def hang():
    logger.warning("hanging")
    await asyncio.Event().wait()


@task
def crash():
    os.kill(os.getpid(), signal.SIGKILL)


@task
def enqueue_another():
    return echo.enqueue(1).id


@task(backend="other")
def of_other_backend():
    return Order.__name__


def log_signal(signal, sender, task_result, **_):
    name = "started" if signal is signals.task_started else "finished"
    logger.warning("signal %s %s %s", name, sender.__name__, task_result.status)


signals.task_started.connect(log_signal)
signals.task_finished.connect(log_signal)
