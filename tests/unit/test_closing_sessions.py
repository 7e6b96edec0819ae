"""A connection that is left half closed holds up the worker's exit."""

import asyncio

from milvaion_worker.transports.connection_monitor import ConnectionMonitor


def test_a_monitor_that_is_cancelled_lets_each_session_close():
    closed = []

    def session_that_closes_in(turns):
        async def session(on_connected):
            on_connected()
            try:
                await asyncio.Future()
            finally:
                for _ in range(turns):
                    await asyncio.sleep(0)
                closed.append(turns)

        return session

    async def run():
        monitor = ConnectionMonitor("RabbitMQ", "")
        serving = asyncio.create_task(monitor.maintain(*map(session_that_closes_in, (0, 20))))
        await monitor.came_up.wait()
        serving.cancel()
        await asyncio.wait((serving,))
        assert closed == [0, 20]

    asyncio.run(run())
