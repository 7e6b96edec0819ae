"""The calls with no queue, no reports and no isolation. They begin when it gets SIGUSR1."""

import asyncio
import resource
import signal
import sys

from benchmarks.apps.async_work import call


async def main(count: str, host: str, port: str) -> None:
    go = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, go.set)
    print("is ready", flush=True)
    await go.wait()
    await asyncio.gather(*(call(host, int(port)) for _ in range(int(count))))
    await asyncio.Future()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(main(*sys.argv[1:]))
