"""Stands for a partner's API: it answers each connection after some seconds."""

import asyncio
import resource
import sys


async def main(host: str, port: str, delay: str) -> None:
    async def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await asyncio.sleep(float(delay))
        writer.write(b"done")
        writer.close()

    server = await asyncio.start_server(answer, host, int(port), backlog=4096)
    print("is ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(main(*sys.argv[1:]))
