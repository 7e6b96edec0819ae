"""What Milvaion would take silently is refused where it is declared, with the remedy."""

import enum
import functools
import operator
import re
import uuid
from dataclasses import dataclass, field, make_dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import attrs
import msgspec
import pydantic
import pytest

from milvaion_worker import ConfigurationError, JobRef, Jobs
from milvaion_worker.jobs.workflows.compiler import compile_workflow
from milvaion_worker.worker import app_of
from tests.workflows import shop


class Tier(enum.Enum):
    GOLD = "gold"
    SILVER = "silver"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


@dataclass
class Tax:
    rate: int


@dataclass
class Quote:
    cents: int
    share: float
    total: Decimal
    day: date
    note: str
    ok: bool
    tier: Tier
    level: Level
    grade: Literal["a", "A"]
    id: uuid.UUID
    tax: Tax | None
    lines: list[int]
    extra: Any


class Partial(TypedDict):
    value: NotRequired[int]


class Terse(msgspec.Struct, omit_defaults=True):
    value: int = 5


class Tagged(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    cents: int


class Model(pydantic.BaseModel):
    total: Decimal
    unit_price: int = pydantic.Field(alias="unitPrice", ge=1)


@pytest.fixture
def flow():
    return Jobs().workflow("flow", input=shop.Order, timeout="1h")


@pytest.fixture
def quote(flow):
    return flow.step(JobRef("QuoteJob", result=Quote))


def takes(data):
    return JobRef("NextJob", data=data)


def holder(annotation, base=None):
    if base:
        return pydantic.create_model("Holder", value=(annotation, ...))
    return make_dataclass("Holder", [("value", annotation)])


def refused(problem, declare):
    with pytest.raises(ConfigurationError, match=problem) as caught:
        declare()
    line = next(entry.lineno + 1 for entry in caught.traceback[::-1] if str(entry.path) == __file__)
    assert f" at {__file__}:{line}: " in str(caught.value)


MISTAKES = {
    "There is no such field. Did you mean 'cents'": lambda f, q: q["cent"],
    "There is no such field. Did you mean 'email'": lambda f, q: f.input["mail"],
    r"\['cents'\] is integer, and Milvaion reads only": lambda f, q: q["cents"]["x"],
    "a run for each item": lambda f, q: q["lines"][0],
    r"takes no field 'cent' at `\$`. Did you": lambda f, q: f.step(takes(Tagged), {"cent": 1}),
    r"Nothing supplies `\$.to`. Add it": lambda f, q: f.step(takes(shop.Mail), q),
    r"Nothing supplies `\$.cents`": lambda f, q: f.step(takes(shop.Price)),
    "takes no field 'share'": lambda f, q: f.step(takes(Tagged), q),
    "Two keys could be": lambda f, q: f.step(takes(Tax), {"rate": 1, "Rate": 2}),
    "would get integer or null": lambda f, q: f.step(takes(Tax), {"rate": q["tax"]["rate"]}),
    r'`\$.unitPrice` has the rule \{"minimum": 1}': lambda f, q: f.step(
        takes(Model), {"total": q["total"], "unitPrice": 0}
    ),
    "The job takes list": lambda f, q: f.step(takes(list[int])),
    "Its data is list": lambda f, q: f.step("NextJob", [1]),
    r"\['cents'\] is integer, and Milvaion passes": lambda f, q: f.step("NextJob", q["cents"]),
    "is object or null, and Milvaion passes": lambda f, q: f.step("NextJob", q["tax"]),
    "cannot fill a list": lambda f, q: f.step("NextJob", {"all": [q["cents"]]}),
    "belongs in when=": lambda f, q: f.step("NextJob", {"big": q["cents"] > 1}),
    "Only the values of dicts": lambda f, q: f.step("NextJob", shop.Price(q["cents"])),
    "cannot reach the field 'a.b'": lambda f, q: f.step("NextJob", {"a.b": q["cents"]}),
    r"cannot reach the field '\$id'": lambda f, q: q["extra"]["$id"],
    "is reserved": lambda f, q: f.step("NextJob", {"__milvaion__": q["tax"]}),
    "NaN or infinity": lambda f, q: f.step("NextJob", {"x": float("nan")}),
    "allow_secret_references": lambda f, q: f.step("NextJob", {"key": "{{secret:pay}}"}),
    "has that name. Give one of them a name=": lambda f, q: f.step("quotejob"),
    "with no colon": lambda f, q: f.step("NextJob", name="a:b"),
    "not the handler of any job": lambda f, q: f.step(print),
    "cannot be a step": lambda f, q: f.step(f),
    "after takes what step": lambda f, q: f.step("NextJob", after=["QuoteJob"]),
    r"as in after=\[price\]": lambda f, q: f.step("NextJob", after=q["cents"]),
    "delay must be whole seconds": lambda f, q: f.step("NextJob", delay=0.5),
    "time out during the delay": lambda f, q: f.step("NextJob", delay="2h"),
    "compute or format in the job": lambda f, q: {"subject": f"Order {q['id']}"},
    "has none until the workflow runs": lambda f, q: q["cents"] * 2,
    r"such as step\['ok'\] == True as when=": lambda f, q: q["ok"] and q["cents"] > 1,
    "not a Field": lambda f, q: f.step("NextJob", when=q["ok"]),
    "not a bool. `is`": lambda f, q: f.step("NextJob", when=q["tax"] is None),
    "`and`, `or`": lambda f, q: q["cents"] > 1 and q["cents"] < 5,
    "`if`": lambda f, q: 1 if q["cents"] > 1 else 2,
    "`in`": lambda f, q: q["note"] in ("a", "b"),
    "`1 < x < 5`": lambda f, q: 1 < q["cents"] < 5,
    "no comparison. Put each comparison in": lambda f, q: q["cents"] > 1 & q["cents"] < 5,
    "a comparison on each side": lambda f, q: True | (q["cents"] > 1),
    "no negation": lambda f, q: ~(q["cents"] > 1),
    r"holds float.*0.85 > 0.9.*a field that is an int": lambda f, q: q["share"] > 1,
    "holds decimal": lambda f, q: q["total"] == "19.90",
    "holds date": lambda f, q: q["day"] == "2026-01-01",
    "holds list": lambda f, q: q["lines"] == 1,
    "constant is a float": lambda f, q: q["cents"] > 4.5,
    "constant is a Decimal": lambda f, q: q["cents"] == Decimal(5),
    "cannot test for None": lambda f, q: operator.ne(q["note"], None),
    "holds integer, and the constant is text": lambda f, q: q["cents"] == "5",
    "holds integer, and the constant is boolean": lambda f, q: operator.eq(q["cents"], True),
    "Use one of 'gold', 'silver'": lambda f, q: q["tier"] == "bronze",
    "differ only in case": lambda f, q: q["grade"] == "a",
    "Only integers have an order": lambda f, q: q["note"] > "a",
    "Use == or !=": lambda f, q: q["level"] > Level.LOW,
    r"below 2\*\*53": lambda f, q: q["cents"] < 2**53,
    "type is not declared": lambda f, q: q["extra"] > 1,
    "take the && in the text": lambda f, q: q["note"] == "a && b",
    "take the > in the text": lambda f, q: q["note"] == "a > b",
    "a quote or a space at an end": lambda f, q: q["note"] == "users'",
    "control character": lambda f, q: q["note"] == "a\nb",
    "a name with a space": lambda f, q: q["extra"]["a == b"] == "c",
    "only a field of a result": lambda f, q: q == "ok",
    r"in brackets, as in \['name'\]": lambda f, q: {"name": q.name},
    "format a condition": lambda f, q: f"{q['cents'] > 1}",
    r"use QuoteJob\['cents'\] as a value": lambda f, q: q["cents"] in {1, 2},
    r"write \{\*\*step": lambda f, q: q | {"more": 1},
    "Drop None from its type": lambda f, q: {**q["tax"]},
    "would drop 'cents', and get no": lambda f, q: f.step(
        takes(make_dataclass("Near", [("cents_", int, 0)])), q
    ),
    "only with constants": lambda f, q: q["cents"] > q["tax"]["rate"],
    "cannot read the input": lambda f, q: f.input["quantity"] > 1,
    "!= has no known answer": lambda f, q: q["tax"]["rate"] != 1,
}


@pytest.mark.parametrize("problem", MISTAKES)
def test_a_mistake_is_refused_at_its_line_and_leaves_no_step(flow, quote, problem):
    refused(problem, lambda: MISTAKES[problem](flow, quote))

    assert list(compile_workflow(flow).tasks) == ["QuoteJob"]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"timeout": 0}, "timeout must be whole seconds, from 1"),
        ({"timeout": 1.5}, "timeout must be whole seconds"),
        ({"timeout": float("inf")}, "timeout must be whole seconds"),
        ({"timeout": "soon"}, "a number with s, m, h or d"),
        ({"timeout": None}, "a number with s, m, h or d"),
        ({"cron": "daily"}, "Write five"),
        ({"cron": "@daily", "input": shop.Order}, "schedule a job that triggers it"),
        ({"input": list[int]}, "Its input is list"),
        ({"name": "a:b"}, "with no colon"),
        ({"name": "x" * 61}, "1 to 60 characters"),
        ({"name": "TAKEN"}, f"The workflow at {re.escape(__file__)}:\\d+ has that name"),
    ],
)
def test_a_workflow_that_cannot_run_is_refused(options, problem):
    jobs = Jobs()
    jobs.workflow("taken", timeout=timedelta(minutes=5))

    refused(problem, lambda: jobs.workflow(**{"name": "flow", "timeout": 60} | options))


@pytest.mark.parametrize("base", [None, pydantic.BaseModel])
@pytest.mark.parametrize(
    ("source", "target", "fits"),
    [
        (int, float, True),
        (int, Decimal, True),
        (int, int | None, True),
        (int, int | str, True),
        (Decimal, Decimal, True),
        (datetime, datetime, True),
        (uuid.UUID, str, True),
        (Tier, str, True),
        (Literal["gold"], Tier, True),
        (Any, int, True),
        (list[int], list[float], True),
        (tuple[int, int], list[int], True),
        (shop.Mail, shop.Price, True),
        (shop.Price, dict[str, int], True),
        (dict[str, int], shop.Price, True),
        (float, int, False),
        (bool, int, False),
        (int, str, False),
        (Decimal, float, False),
        (int | None, int, False),
        (int | str, int, False),
        (str, Tier, False),
        (str, datetime, False),
        (date, datetime, False),
        (Tier, Literal["gold"], False),
        (list[str], list[int], False),
        (list[int], tuple[int, int], False),
        (shop.Price, shop.Mail, False),
        (shop.Mail, dict[str, int], False),
        (dict[str, str], shop.Price, False),
    ],
)
def test_a_field_must_fit_its_target(flow, source, target, fits, base):
    first = flow.step(JobRef("FirstJob", result=holder(source, base)))

    def declare():
        return flow.step(takes(holder(target, base)), {"value": first["value"]})

    if fits:
        assert repr(declare()) == "NextJob"
    else:
        refused(r"Its data does not fit.*`\$\.value", declare)


@pytest.mark.parametrize(
    ("target", "good", "bad"),
    [
        (date, date(2026, 1, 1), "tomorrow"),
        (Decimal, Decimal("19.90"), "cheap"),
        (Tier, Tier.GOLD, "GOLD"),
        (Annotated[str, msgspec.Meta(max_length=2)], "ab", "abc"),
        (Tax, Tax(1), {"rates": 1}),
        (Tagged, {"Cents": 1}, {"cents": 1.5}),
        (Tax | None, None, 0),
        (list[Tax], [Tax(1)], [Tax(1), {}]),
        (Annotated[list[int], msgspec.Meta(min_length=1)], [1], []),
    ],
)
def test_a_constant_must_fit_its_target_and_is_never_quoted(flow, target, good, bad):
    flow.step(takes(holder(target)), {"value": good}, name="good")

    with pytest.raises(ConfigurationError, match=r"`\$\.value") as caught:
        flow.step(takes(holder(target)), {"value": bad})

    assert not isinstance(bad, str) or bad not in str(caught.value)


@pytest.mark.parametrize("result", [str, list[int], Tax | None, type(None)])
def test_a_result_that_is_no_object_can_be_waited_for_but_not_read(flow, result):
    first = flow.step(JobRef("FirstJob", result=result))

    flow.step("LaterJob", after=first)
    refused("reads only the fields of an object", lambda: first["rate"])
    refused("passes only the named fields", lambda: flow.step("NextJob", first))


@pytest.mark.parametrize("result", [None, dict, dict[str, int]])
def test_a_result_without_declared_fields_is_read_field_by_field(flow, result):
    first = flow.step(JobRef("FirstJob", result=result))

    refused("fields that are not declared", lambda: flow.step("NextJob", first))
    assert repr(flow.step(takes(Tax), {"rate": first["anything"]})) == "NextJob"


def test_a_field_that_may_be_left_out_fills_only_one_with_a_default(flow):
    partial = flow.step(JobRef("FirstJob", result=Partial))
    terse = flow.step(JobRef("SecondJob", result=Terse))
    either = flow.step(JobRef("ThirdJob", result=Tax | shop.Price))

    flow.step(takes(Terse), partial, name="good")
    refused("its source may omit it", lambda: flow.step(takes(holder(int)), partial))
    refused("its source may omit it", lambda: flow.step(takes(Tax), {"rate": either["rate"]}))
    refused("With omit_defaults", lambda: terse["value"])


def test_names_are_those_of_the_json_in_any_case(flow):
    model = flow.step(JobRef("FirstJob", result=Model))

    refused("Did you mean 'unitPrice'", lambda: model["unit_price"])
    flow.step(takes(Model), {"Total": model["TOTAL"], "unitPrice": model["unitPrice"]})

    assert [m.source for m in compile_workflow(flow).nodes[1].mappings] == ["total", "unitPrice"]


def test_a_model_takes_each_name_that_it_reads(flow):
    class Lenient(pydantic.BaseModel, populate_by_name=True):
        unit_price: int = pydantic.Field(alias="unitPrice")
        count: int = pydantic.Field(validation_alias=pydantic.AliasChoices("n", "count"))

    first = flow.step(JobRef("FirstJob", result=Lenient))
    flow.step(takes(Lenient), first, name="whole")
    flow.step(takes(Lenient), {"unit_price": first["unit_price"], "n": 1})

    assert compile_workflow(flow).nodes[-1].mappings == (("FirstJob", "unitPrice", "unit_price"),)


def test_a_union_is_passed_whole_and_branched_on_by_its_tag(flow):
    other = msgspec.defstruct("Other", [("iban", str)], tag=True)
    paid = flow.step(JobRef("PayJob", result=Tagged | other))

    flow.step(takes(Tagged | other), paid, when=paid["type"] == "Other")

    _, condition, task = compile_workflow(flow).nodes
    assert condition.skip_if == ((("PayJob", "$.type != 'Other'"),),)
    assert [mapping.source for mapping in task.mappings] == ["type", "cents", "iban"]
    refused("Use one of 'Tagged', 'Other'", lambda: paid["type"] == "Cash")


def test_a_constant_need_not_keep_the_bounds_of_its_field(flow):
    assert repr(flow.step(JobRef("FirstJob", result=Model))["unitPrice"] > 0).endswith("> 0")


def test_a_step_is_unpacked_and_only_a_target_that_takes_null_is_given_one(flow):
    loose, price = flow.step("LooseJob"), flow.step(JobRef("FirstJob", result=shop.Price))
    target = make_dataclass("Target", [("cents", int), ("note", str | None), ("count", int, 5)])

    flow.step(takes(target), {**price, "note": loose["note"], "count": loose["count"]})

    task = compile_workflow(flow).nodes[-1]
    assert ([m.target for m in task.mappings], task.override) == (
        ["cents", "note", "count"],
        {"note": None},
    )


def test_sets_are_sorted_at_any_depth(flow):
    tags, fields = set("qwertyuiop"), [("the_tags", set[str])]
    model = pydantic.create_model("Tags", the_tags=(set[str], ...))
    struct = msgspec.defstruct("Tags", fields, rename="camel", tag=True)
    holders = [make_dataclass("Tags", fields)(tags), model(the_tags=tags), struct(tags)]

    flow.step("NextJob", {"all": holders})

    constants = compile_workflow(flow).nodes[0].constants["all"]
    assert [list(each.values())[-1] for each in constants] == [sorted(tags)] * 3


def test_sets_are_sorted_within_sets_and_in_the_defaults_of_the_input():
    tags = frozenset("qwertyuiop")
    given = make_dataclass("Given", [("tags", frozenset[str], tags)])
    flow = Jobs().workflow("flow", input=given, timeout=60)

    flow.step("NextJob", {"a": {tags}, "b": pydantic.RootModel[set[str]](tags), **flow.input})

    (task,) = compile_workflow(flow).nodes
    assert task.constants == {"a": [sorted(tags)], "b": sorted(tags)}
    assert task.inputs.copies[0].source[0].default == sorted(tags)


LETTERS = frozenset("qwertyuiop")
IN_ORDER = sorted(LETTERS)


@attrs.frozen
class AttrsTags:
    tags: frozenset[str]


class ArrayTags(msgspec.Struct, array_like=True, frozen=True):
    tags: frozenset[str]
    ranking: tuple[str, ...] = ("z", "a")


class TaggedArrayTags(ArrayTags, tag="tagged"):
    pass


class ModelTags(pydantic.BaseModel, frozen=True):
    tags: frozenset[Any] = pydantic.Field(serialization_alias="Tags")


@pydantic.dataclasses.dataclass(frozen=True)
class AliasedTags:
    tags: frozenset[str] = pydantic.Field(serialization_alias="Tags")


HOLDERS_OF_SETS = [
    (AttrsTags(LETTERS), {"tags": IN_ORDER}),
    (ArrayTags(LETTERS), [IN_ORDER, ["z", "a"]]),
    (TaggedArrayTags(LETTERS), ["tagged", IN_ORDER, ["z", "a"]]),
]
HOLDERS_IN_MODELS = [
    ({True: LETTERS}, {"true": IN_ORDER}),
    (ModelTags(tags={ModelTags(tags=LETTERS)}), {"Tags": [{"Tags": IN_ORDER}]}),
]


def default_sent_for(input_type):
    flow = Jobs().workflow("flow", input=input_type, timeout=60)
    flow.step("NextJob", {**flow.input})
    return compile_workflow(flow).nodes[0].inputs.copies[0].source[0].default


@pytest.mark.parametrize(("holder", "expected"), HOLDERS_OF_SETS + HOLDERS_IN_MODELS)
def test_a_set_in_a_constant_is_sorted_whatever_holds_it(flow, holder, expected):
    flow.step("NextJob", {"holder": holder})

    assert compile_workflow(flow).nodes[0].constants == {"holder": expected}


@pytest.mark.parametrize(("holder", "expected"), HOLDERS_OF_SETS)
def test_a_set_in_a_default_is_sorted_although_its_type_does_not_say_so(holder, expected):
    assert default_sent_for(make_dataclass("Given", [("holder", Any, holder)])) == expected


@pytest.mark.parametrize(
    ("holder", "expected"), [*HOLDERS_IN_MODELS, (AliasedTags(LETTERS), {"Tags": IN_ORDER})]
)
def test_a_set_in_the_default_of_a_model_is_sorted(holder, expected):
    assert default_sent_for(pydantic.create_model("Given", holder=(Any, holder))) == expected


def test_a_constant_is_taken_as_it_was_and_may_have_a_computed_field(worker):
    class Square(pydantic.BaseModel):
        sides: list[int]

        @pydantic.computed_field
        def area(self) -> int:
            return 4

    def measure(ctx, square: Square) -> None: ...

    flow, sides = worker.workflow("flow", timeout=60), [2]
    flow.step("SquareJob", Square(sides=sides))
    flow.step("SquareJob", {"sides": sides}, name="again")
    sides.append("later")
    worker.add_job("SquareJob", measure)

    assert app_of(worker).workflows[0].nodes[1].constants == {"sides": [2]}


def test_the_graph_does_not_depend_on_when_its_jobs_are_registered(make_worker):
    def loose(ctx) -> dict: ...

    def graph(*, jobs_first):
        worker, jobs = make_worker(), Jobs()
        jobs.add_job("LooseJob", loose)
        jobs.add_job("ReviewJob", shop.review_order)
        if jobs_first:
            worker.include(jobs)
        flow = worker.workflow("flow", timeout=60)
        typed = flow.step(JobRef("LooseJob", result=shop.Price), name="typed")
        flow.step("ReviewJob", {"cents": flow.step("LooseJob")["cents"]}, when=typed["cents"] > 1)
        worker.include(jobs)
        assert compile_workflow(flow).digest == app_of(worker).workflows[0].digest
        return app_of(worker).workflows[0]

    assert graph(jobs_first=True) == graph(jobs_first=False)


@pytest.mark.parametrize("job", ["PriceJob", JobRef("PriceJob")])
@pytest.mark.parametrize(
    ("use", "problem"),
    [
        (
            lambda f, p: f.step("ReviewJob", {"cents": p["cent"]}),
            r"reads PriceJob\['cent'\]. There is no",
        ),
        (
            lambda f, p: f.step("SendJob", {"to": p["cents"], "cents": 1}),
            "takes text, and would get integer",
        ),
        (
            lambda f, p: f.step("ReviewJob", {"cents": 1}, when=p["cents"] == "5"),
            "the constant is text",
        ),
    ],
)
def test_a_result_is_checked_once_its_handler_is_known(worker, job, use, problem):
    flow = worker.workflow("flow", input=shop.Order, timeout=60)
    use(flow, flow.step(job, flow.input))
    shop.add_jobs(worker)

    with pytest.raises(ConfigurationError, match=rf"{re.escape(__file__)}:\d+: .*{problem}"):
        app_of(worker)


def test_a_recursive_type_fits_itself(flow):
    tree = make_dataclass("Tree", [("children", Any, field(default_factory=list))])
    tree.__annotations__["children"] = list[tree]

    assert repr(flow.step(takes(tree), flow.step(JobRef("FirstJob", result=tree)))) == "NextJob"


def test_data_that_holds_itself_is_refused(flow):
    data = {}
    data["self"] = data

    refused("nests more than 64 levels", lambda: flow.step("NextJob", data))


def test_enums_and_ids_are_compared_by_what_is_sent(flow, quote):
    an_id = uuid.uuid4()
    when = (quote["tier"] == Tier.GOLD) & ((quote["level"] != Level.HIGH) | (quote["id"] == an_id))

    flow.step("NextJob", when=when)

    assert [
        [clause.test for clause in group] for group in compile_workflow(flow).nodes[1].skip_if
    ] == [
        ["$.tier != 'gold'"],
        ["$.level == 2", f"$.id != '{an_id}'"],
    ]


def test_a_condition_that_would_multiply_out_without_end_is_refused(quote):
    pairs = [(quote["cents"] > n) & (quote["cents"] < n + 2) for n in range(40)]

    refused("where the limit is 200", lambda: functools.reduce(operator.or_, pairs))


def test_nothing_of_another_workflow_can_be_used(flow, quote):
    other = Jobs().workflow("other", timeout=60)

    problem = "belongs to another workflow, 'flow'"
    refused(problem, lambda: other.step("NextJob", {"cents": quote["cents"]}))
    refused(problem, lambda: other.step("NextJob", flow.input))
    refused(problem, lambda: other.step("NextJob", after=[quote]))
    refused(problem, lambda: other.step("NextJob", when=quote["cents"] > 1))
    refused("It has none. Declare input=", lambda: other.input)


def test_a_handler_is_checked_by_its_signature_or_its_schema(worker):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    worker.add_job("PlainJob", lambda ctx: None, result_schema=schema)
    worker.add_job("RuledJob", lambda ctx, data: None, data_schema=schema)
    flow = worker.workflow("flow", timeout=60)

    refused("takes no data", lambda: flow.step("PlainJob", {"n": 1}))
    refused(r"Nothing supplies `\$.n`", lambda: flow.step("RuledJob"))
    plain = flow.step("plainjob")
    flow.step("RuledJob", plain, when=plain["n"] > 1)

    assert list(app_of(worker).workflows[0].tasks) == ["PlainJob", "RuledJob"]


@pytest.mark.parametrize(
    ("job", "data", "problem"),
    [
        ("PrizeJob", None, "no job 'PrizeJob'. Did you mean 'PriceJob'"),
        ("PriceJob", {"mail": "a"}, "takes no field 'mail'"),
        (JobRef("PriceJob", worker_id="test-worker"), None, r"Nothing supplies `\$.email`"),
        (None, None, "It has no steps"),
    ],
)
def test_what_only_the_worker_can_tell_is_refused_as_it_starts(worker, job, data, problem):
    worker.include(jobs := Jobs())
    flow = jobs.workflow("flow", timeout=60)
    if job:
        flow.step(job, data)
    shop.add_jobs(worker)

    with pytest.raises(ConfigurationError, match=rf"{re.escape(__file__)}:\d+: .*{problem}"):
        app_of(worker)
