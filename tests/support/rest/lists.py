"""How the API filters and pages its lists."""

import base64
import math
import operator
import re

from tests.support.rest.envelopes import PAGED, WARNING, Reply, failure, success, unbound

_STARTS_WITH, _EQUALS = 3, 5
_DATE_OPERATORS = {7: operator.gt, 8: operator.ge, 9: operator.lt, 10: operator.le}
_PAST_THE_END = "The requested page number does not exist among the available pages!"


def filtered(rows, body, dropped=()):
    """A criterion with an unknown field or an unsuitable operator is dropped silently."""
    for criterion in body.get("filtering", {}).get("criterias", []):
        name, value = _camel(criterion["filterBy"]), criterion["value"]
        if name in dropped or (rows and name not in rows[0]):
            continue
        if name == "createdAt":
            if compare := _DATE_OPERATORS.get(criterion["type"]):
                bound = _ticks(value)
                rows = [row for row in rows if compare(row[name], bound)]
        elif criterion["type"] == _EQUALS:
            rows = [row for row in rows if row[name] == value]
        elif criterion["type"] == _STARTS_WITH and name.lower().endswith("name"):
            rows = [row for row in rows if row[name].startswith(value)]
    return rows


def paged(rows, body):
    if sorting := body.get("sorting"):
        rows = sorted(rows, key=lambda r: r[_camel(sorting["sortBy"])], reverse=sorting["type"])
    else:
        rows = sorted(rows, key=lambda row: row["id"][::-1])
    if not ("pageNumber" in body and "rowCount" in body):
        return success(rows, kind=PAGED)
    number, size = body["pageNumber"], body["rowCount"]
    pages = math.ceil(len(rows) / size)
    if rows and number > pages:
        raise Reply(200, failure(_PAST_THE_END, WARNING, 200))
    return success(
        rows[(number - 1) * size : number * size],
        kind=PAGED,
        currentPageNumber=number,
        totalPageCount=pages,
        totalDataCount=len(rows),
        aggregationResults=None,
    )


def by_cursor(rows, body):
    """By id, descending. The cursor holds only a position, so each request needs its criteria."""
    rows, size = sorted(rows, key=lambda row: row["id"], reverse=True), body["rowCount"]
    if cursor := body.get("cursor"):
        last_id = base64.b64decode(cursor).decode()
        rows = [row for row in rows if row["id"] < last_id]
    has_next = len(rows) > size
    return success(
        rows[:size],
        "Successful",
        nextCursor=base64.b64encode(rows[size - 1]["id"].encode()).decode() if has_next else None,
        prevCursor=None,
        hasNextPage=has_next,
        hasPreviousPage=bool(cursor),
        aggregationResults=None,
        totalDataCount=None,
        metadatas=None,
    )


def _ticks(time):
    """A time with seven fractional digits, as the store writes it."""
    if not (match := re.fullmatch(r"(.{19})(?:\.(\d{1,7}))?Z", str(time))):
        raise unbound("CreatedAt", f"{time!r} is not a time in UTC.")
    return f"{match[1]}.{match[2] or '':0<7}Z"


def _camel(name):
    return name[0].lower() + name[1:]
