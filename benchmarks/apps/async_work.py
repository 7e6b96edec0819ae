"""The handler of async jobs. It is apart, so that the other apps do not import asyncio."""

import asyncio
from typing import Any

from benchmarks.apps.work import note


async def call(host: str, port: int) -> None:
    reader, writer = await asyncio.open_connection(host, port)
    if await reader.read() == b"done":
        note()
    writer.close()


async def work(ctx: Any, data: dict[str, Any]) -> None:
    if data["kind"] == "call":
        await call(data["host"], data["port"])
        return
    note()
    if data["kind"] == "sleep":
        await asyncio.sleep(600)
