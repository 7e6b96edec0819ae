"""The shapes of the API's replies."""

import uuid

PAGED, INFORMATION, VALIDATION, WARNING, ERROR = 0, 1, 2, 5, 6
NO_ID = str(uuid.UUID(int=0))
SUCCESSFUL = "Operation successful!"
UNEXPECTED = (
    "An unexpected error occurred, please try again later. "
    "If the problem is not solved, contact the authorities."
)
DATABASE_ERROR = (
    "An error occurred while processing the operation. Please check your action and try again!"
)


class Reply(Exception):
    """Ends a call with an HTTP status and a body."""

    def __init__(self, status, body):
        self.status, self.body = status, body


class Unhandled(Exception):
    """An exception in the server, whose HTTP status depends on the server's version."""


def success(data, text=SUCCESSFUL, kind=INFORMATION, **beside):
    envelope = {"isSuccess": True, "statusCode": 200, "messages": _messages([text], kind)}
    return envelope | {"data": data, "metadatas": []} | beside


def found(row, if_missing):
    return success(row) if row else success(None, if_missing, WARNING)


def failure(text, kind, status_code):
    """What the server makes of an exception. It has no `data`."""
    return {"isSuccess": False, "statusCode": status_code, "messages": _messages([text], kind)}


def refusal(*texts, kind=WARNING, data=NO_ID):
    """It arrives as HTTP 200, with the default value of the endpoint's `data`."""
    envelope = {"isSuccess": False, "statusCode": 400, "messages": _messages(texts, kind)}
    return Reply(200, envelope | {"data": data, "metadatas": []})


def unbound(field, problem):
    """ASP.NET's own answer to a request that it cannot read."""
    details = {
        "type": "https://tools.ietf.org/html/rfc9110#section-15.5.1",
        "title": "One or more validation errors occurred.",
        "status": 400,
        "errors": {field: [problem]},
        "traceId": uuid.uuid4().hex,
    }
    return Reply(400, details)


def only(row, fields):
    return {name: row[name] for name in fields.split() if name in row}


def _messages(texts, kind):
    return [{"key": None if kind == PAGED else "", "message": text, "type": kind} for text in texts]
