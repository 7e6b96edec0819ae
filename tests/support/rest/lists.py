"""How the API filters and pages its lists."""

import math

from tests.support.rest.envelopes import PAGED, WARNING, Reply, failure, success

_STARTS_WITH, _EQUALS = 3, 5
_PAST_THE_END = "The requested page number does not exist among the available pages!"


def filtered(rows, body):
    """A criterion with an unknown field or an unsuitable operator is dropped silently."""
    for criterion in body.get("filtering", {}).get("criterias", []):
        name, value = _camel(criterion["filterBy"]), criterion["value"]
        if rows and name not in rows[0]:
            continue
        if criterion["type"] == _EQUALS:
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


def first_by_cursor(rows, body):
    """The newest rows. No caller asks for the next ones."""
    return success(
        rows[::-1][: body["rowCount"]],
        "Successful",
        nextCursor=None,
        prevCursor=None,
        hasNextPage=len(rows) > body["rowCount"],
        hasPreviousPage=False,
        aggregationResults=None,
        totalDataCount=None,
        metadatas=None,
    )


def _camel(name):
    return name[0].lower() + name[1:]
