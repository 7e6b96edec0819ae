"""Sends a dispatch again if its fate is unknown, which only an idempotency key makes safe."""

from collections.abc import Awaitable, Callable

from milvaion_worker.client.backend import RunHandle
from milvaion_worker.errors import ClientError, OutcomeUnknownError

_PAUSES = (0.2, 0.8)
"""Few and short, since the caller may be serving a web request."""


async def send_until_known(
    send: Callable[[], Awaitable[RunHandle]], sleep: Callable[[float], Awaitable[None]]
) -> RunHandle:
    try:
        return await send()
    except OutcomeUnknownError as error:
        problem = str(error)
    for pause in _PAUSES:
        await sleep(pause)
        try:
            return await send()
        except OutcomeUnknownError as error:
            problem = str(error)
        except ClientError as error:  # It would suggest that nothing runs, yet the first try may.
            problem = f"The outcome is unknown: Milvaion may have accepted an earlier try. {error}"
    raise OutcomeUnknownError(
        f"{problem} The dispatch was tried {len(_PAUSES) + 1} times. "
        "It is safe to call again with the same idempotency key."
    )
