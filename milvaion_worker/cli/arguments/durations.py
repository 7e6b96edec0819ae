"""A flag's value in seconds, or with a unit."""

import re

import click

from milvaion_worker.protocol.intervals import seconds_in


def duration(text: str) -> float:
    try:
        return seconds_in(f"{text}s" if re.fullmatch(r"[0-9.]+", text.strip()) else text)
    except ValueError:
        raise click.BadParameter(
            "Give seconds, or a number with s, m, h or d, as in 20m."
        ) from None
