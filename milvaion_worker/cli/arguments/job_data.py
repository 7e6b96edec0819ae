"""A job's data, from an argument, a file or standard input."""

import json
import os

import click

from milvaion_worker.cli.failures import Failure
from milvaion_worker.jobs.data.dispatch_data import JsonText
from milvaion_worker.protocol.incoming import read_data
from milvaion_worker.protocol.limits import DATA_BYTES

DATA_FILE_FLAG = click.option(
    "--data-file", metavar="FILE", help="Read the JSON from a file, or - for stdin."
)


def job_data(argument: str | None, file_name: str | None) -> JsonText | None:
    """The JSON, or `None` if there is none. Errors never quote it."""
    if argument is not None and file_name is not None:
        raise Failure("Give the data as JSON or with --data-file, not both.")
    if argument == "-":
        return job_data(None, "-")
    if file_name is not None:
        return _parse(_read(file_name), "")
    if argument is None:
        return None
    if os.path.isfile(argument):
        return _parse(argument, " To read it from that file, use --data-file.")
    return _parse(argument, """ In a shell, quote it like this: '{"name": "value"}'.""")


def _read(file_name: str) -> str:
    source = "Standard input" if file_name == "-" else f"The file {file_name!r}"
    try:
        with click.open_file(file_name, "rb") as file:
            content: bytes = file.read(DATA_BYTES + 1)
    except OSError as error:
        raise Failure(f"{source} cannot be read: {error.strerror}.") from None
    if len(content) > DATA_BYTES:
        raise Failure(
            f"{source} is over the limit of {DATA_BYTES:,} bytes. "
            "Give the job a path or a key instead of the content."
        )
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise Failure(
            f"{source} is not {error.encoding.upper()} at byte {error.start + 1}. Save it as UTF-8."
        ) from None
    if not text.strip():
        raise Failure(f"{source} is empty. Put JSON in it, or leave it out to send no data.")
    return text


def _parse(text: str, hint: str) -> JsonText:
    try:
        read_data(text)
    except ValueError as error:
        raise Failure(f"{error}{hint}") from None
    return JsonText(text)
