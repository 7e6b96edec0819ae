from milvaion_worker import events
from tests.support.jobs import succeed


def test_listeners_hear_of_an_outage_and_of_the_signal(broker, start_worker, start_proxy):
    def app(worker):
        worker.add_job("MailJob", succeed)
        worker.on(events.Event)(lambda event: print(event, flush=True))

    proxy = start_proxy(broker.server.port)
    worker = start_worker(app, rabbitmq_url=broker.url(port=proxy.port))

    proxy.go_down()
    worker.wait_for_output("ConnectionLost(service='RabbitMQ'")
    proxy.restore()
    worker.wait_for_output("ConnectionRestored(service='RabbitMQ')")
    worker.stop()

    assert worker.output.count("ConnectionLost(") == worker.output.count("ConnectionRestored(") == 1
    assert "WorkerStopping(reason='SIGTERM')" in worker.output
