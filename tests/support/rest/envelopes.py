"""The API's replies, and how it filters and pages its lists."""

import math
import uuid

VALIDATION, WARNING, ERROR = 2, 5, 6


class Refusal(Exception):
    """Arrives as HTTP 200."""

    def __init__(self, text, kind=WARNING, status_code=400):
        self.envelope = failure(text, kind, status_code)


def failure(text, kind, status_code):
    envelope = {
        "isSuccess": False,
        "statusCode": status_code,
        "messages": [{"key": "", "message": text, "type": kind}],
        "metadatas": None,
    }
    is_from_an_exception = kind == ERROR or status_code == 200
    return envelope if is_from_an_exception else envelope | {"data": str(uuid.UUID(int=0))}


def success(data, warning=None, **beside):
    messages = [{"key": None, "message": warning, "type": WARNING}] if warning else []
    return {"isSuccess": True, "statusCode": 200, "messages": messages, "data": data, **beside}


def found(row):
    return success(row, warning=None if row else "Not found!")


def only(row, fields):
    return {name: row[name] for name in fields.split() if name in row}


def filtered(rows, body, drops_filters):
    """A criterion with an unknown field or an unsuitable operator is dropped silently."""
    for criterion in [] if drops_filters else body.get("filtering", {}).get("criterias", []):
        name, value = _camel(criterion["filterBy"]), criterion["value"]
        if rows and name not in rows[0]:
            continue
        if criterion["type"] == 5:
            rows = [row for row in rows if row[name] == value]
        elif criterion["type"] == 3 and name == "displayName":
            rows = [row for row in rows if row[name].startswith(value)]
    return rows


def paged(rows, body):
    if sorting := body.get("sorting"):
        rows = sorted(rows, key=lambda r: r[_camel(sorting["sortBy"])], reverse=sorting["type"])
    else:
        rows = sorted(rows, key=lambda row: row["id"][::-1])
    if not ("pageNumber" in body and "rowCount" in body):
        return success(rows)
    number, size = body["pageNumber"], body["rowCount"]
    pages = math.ceil(len(rows) / size)
    if rows and number > pages:
        raise Refusal("Page is out of range", status_code=200)
    return success(
        rows[(number - 1) * size : number * size],
        currentPageNumber=number,
        totalPageCount=pages,
        totalDataCount=len(rows),
    )


def _camel(name):
    return name[0].lower() + name[1:]
