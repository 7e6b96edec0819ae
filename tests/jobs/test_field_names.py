"""Data that .NET wrote: names in PascalCase, and enums as numbers."""

import copy
import enum
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypeVar

import attrs
import msgspec
import pydantic
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field, RootModel
from pydantic.alias_generators import to_camel, to_pascal
from typing_extensions import TypedDict

from milvaion_worker import PermanentJobError, Status
from milvaion_worker.jobs.data.decoding import DataDecoder, UnfitData
from milvaion_worker.testing import run_job
from tests.jobs.definitions import definition_of
from tests.jobs.definitions import received as received_from_text

SECRET = "hunter2"
T = TypeVar("T")


@dataclass
class AsDataclass:
    to: str
    count: int = 0


class AsTypedDict(TypedDict):
    to: str
    count: NotRequired[int]


class AsStruct(msgspec.Struct, forbid_unknown_fields=True):
    to: str
    count: int = 0


@attrs.define
class AsAttrs:
    to: str
    count: int = 0


class AsModel(BaseModel, extra="forbid"):
    to: str
    count: int = 0


class AsOpenModel(AsModel, extra="allow"):
    pass


@pydantic.dataclasses.dataclass
class AsPydanticDataclass:
    to: str
    count: int = 0


@dataclass
class Box(Generic[T]):
    item: T


class ModelBox(BaseModel, Generic[T]):
    item: T


class Pair(NamedTuple):
    label: str
    mail: AsDataclass


class Row(msgspec.Struct, tag=True, array_like=True):
    mail: AsDataclass


@dataclass
class Tree:
    size: int = 0
    children: list["Tree"] = field(default_factory=list)


class Card(msgspec.Struct, tag=True):
    detail: AsDataclass


class Note(msgspec.Struct, tag=True):
    detail: dict[str, Any]


class CardModel(BaseModel):
    kind: Literal["Card"] = Field(alias="type")
    detail: AsDataclass


class NoteModel(BaseModel):
    kind: Literal["Note"] = Field(alias="type")
    detail: dict[str, Any]


class Priority(enum.Enum):
    LOW = "Low"
    HIGH = "High"


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


MAIL = {"To": "a", "COUNT": 3}
DECODED = AsDataclass("a", 3)
each_kind = pytest.mark.parametrize(
    "kind", [AsDataclass, AsTypedDict, AsStruct, AsAttrs, AsModel, AsOpenModel]
)


def received(kind, data, **options):
    return received_from_text(kind, json.dumps(data), **options)


def received_by_model(kind, data):
    return received(RootModel[kind], data).root


each_library = pytest.mark.parametrize("receive", [received, received_by_model])


@each_kind
def test_a_field_is_matched_in_any_case(kind):
    assert received(kind, MAIL) == kind(to="a", count=3)


@pytest.mark.parametrize("kind", [AsDataclass, AsTypedDict, AsModel, AsPydanticDataclass])
def test_a_field_is_matched_inside_a_model(kind):
    assert received(ModelBox[kind], {"Item": MAIL}).item == kind(to="a", count=3)


@each_library
@pytest.mark.parametrize(
    ("kind", "data", "expected"),
    [
        (AsDataclass | None, MAIL, DECODED),
        (int | AsDataclass, MAIL, DECODED),
        (list[list[AsDataclass | None]], [[None, MAIL]], [[None, DECODED]]),
        (Sequence[AsDataclass], [MAIL], [DECODED]),
        (tuple[AsDataclass, ...], [MAIL] * 3, (DECODED,) * 3),
        (tuple[dict, AsDataclass, Any], [MAIL] * 3, (MAIL, DECODED, MAIL)),
        (dict[str, AsDataclass], {"To": MAIL, "to": MAIL}, {"To": DECODED, "to": DECODED}),
        (Annotated[AsDataclass, msgspec.Meta(title="Mail")], MAIL, DECODED),
        (Pair, ["x", MAIL], Pair("x", DECODED)),
        (Box[AsDataclass], {"Item": MAIL}, Box(DECODED)),
        (Box[AsModel], {"Item": MAIL}, Box(AsModel(to="a", count=3))),
        (Box[Any], {"Item": {"Item": MAIL}}, Box({"Item": MAIL})),
        (Box[dict[str, int]], {"Item": {"Item": 1, "item": 2}}, Box({"Item": 1, "item": 2})),
        (Tree, {"Children": [{"children": [{"Size": 2}]}]}, Tree(0, [Tree(0, [Tree(2)])])),
    ],
)
def test_fields_are_matched_at_every_depth_and_a_dicts_keys_are_not(receive, kind, data, expected):
    assert receive(kind, data) == expected


def test_a_field_is_matched_inside_a_struct_that_is_an_array():
    assert received(Row, ["Row", MAIL]) == Row(DECODED)


@pytest.mark.parametrize(
    ("receive", "kind"),
    [
        (received, Card | Note),
        (received_by_model, CardModel | NoteModel),
        (received_by_model, Annotated[CardModel | NoteModel, Field(discriminator="kind")]),
    ],
)
def test_a_tag_in_any_case_selects_the_member_whose_fields_are_matched(receive, kind):
    data = [{"Type": "Card", "Detail": MAIL}, {"TYPE": "Note", "Detail": MAIL}]

    assert [item.detail for item in receive(list[kind], data)] == [DECODED, MAIL]


def test_a_union_without_tags_matches_the_fields_of_all_members_unless_one_is_a_dict():
    assert received_by_model(Tree | AsModel, MAIL) == AsModel(to="a", count=3)
    assert received_by_model(AsModel | dict, MAIL) == MAIL


def test_the_context_keeps_the_data_as_it_was_sent(worker):
    @worker.job("MailJob")
    def mail(ctx, box: Box[list[AsDataclass]]):
        return [box, ctx.data, json.loads(ctx.raw_data)]

    sent = {"Item": [MAIL]}

    assert run_job(worker, "MailJob", sent).result == [
        {"item": [{"to": "a", "count": 3}]},
        sent,
        sent,
    ]


def test_exact_data_is_not_copied():
    data = {"item": [{"to": "a", "other": {"To": "b"}}]}

    assert DataDecoder(Box[list[AsDataclass]]).match_names(data).for_type(pytest.fail) is data


@pytest.mark.parametrize("options", [{}, {"data_schema": {"type": "object"}}])
def test_data_that_is_too_deep_to_respell_does_not_fit(options):
    data = 1
    for _ in range(sys.getrecursionlimit()):
        data = {"Item": data}

    with pytest.raises(UnfitData, match="nested too deeply"):
        definition_of(Box[Any], **options).arguments_for(data)


def test_an_underscore_is_no_case_so_such_a_field_needs_a_rename():
    @dataclass
    class Plain:
        complex_prop: int = 0

    class Renamed(msgspec.Struct, rename="camel"):
        complex_prop: int = 0

    class Aliased(BaseModel, alias_generator=to_camel):
        complex_prop: int = 0

    found = [received(kind, {"ComplexProp": 1}).complex_prop for kind in (Plain, Renamed, Aliased)]

    assert found == [0, 1, 1]


@pytest.mark.parametrize(
    ("declared", "config", "data", "expected"),
    [
        (Field(0, alias="Count"), {}, {"count": 3}, 3),
        (Field(0, alias="total"), {}, {"Total": 3, "Count": 4}, 3),
        (Field(0, alias="total"), {}, {"Count": 3}, 0),
        (Field(0, alias="total"), {"populate_by_name": True}, {"Count": 3}, 3),
        (Field(0, alias="Count"), {"populate_by_name": True}, {"COUNT": 3}, 3),
        (Field(0, alias="Count"), {"validate_by_alias": False}, {"Count": 3}, 3),
        (Field(0, serialization_alias="total"), {}, {"Count": 3, "Total": 4}, 3),
        (Field(0, validation_alias=AliasChoices("n", "total")), {}, {"Total": 3}, 3),
        (Field(0, validation_alias=AliasChoices("n", "total")), {}, {"total": 4, "n": 3}, 3),
        (Field(0, validation_alias=AliasPath("sums", 1, "n")), {}, {"Sums": [0, {"N": 3}]}, 3),
    ],
)
def test_a_models_field_is_matched_by_the_names_that_the_model_reads(
    declared, config, data, expected
):
    class Counted(BaseModel, **config):
        count: int = declared

    assert received(Counted, data).count == expected


def test_a_models_validator_sees_the_matched_names():
    class Doubled(AsModel):
        @pydantic.model_validator(mode="before")
        @classmethod
        def double(cls, data):
            return data | {"count": 2 * data["count"]}

    assert received(Doubled, MAIL).count == 6


def test_a_validator_that_reads_the_keys_as_they_were_sent_still_finds_them():
    class Price(BaseModel):
        amount: Decimal

    class Order(BaseModel):
        cents: Decimal
        tax: Price

        @pydantic.model_validator(mode="before")
        @classmethod
        def from_dotnet(cls, data):
            amount = data["Tax"]["Amount"]
            return data | {"cents": amount * 100, "tax": {"amount": amount}}

    order = received_from_text(Order, '{"Cents": 0, "Tax": {"Amount": 2.50}}')

    assert (order.cents, str(order.tax.amount)) == (250, "2.50")


def convert_if_missing(data):
    if "timeout" not in data:
        data["timeout"] = data.pop("Timeout") / 1000
    return data


def convert_and_lower(data):
    data["Timeout"] /= 1000
    return {key.lower(): value for key, value in data.items()}


def refuse_unknown_keys(data):
    if data.keys() - {"timeout", "count"}:
        raise PermanentJobError("Unknown keys.")
    return data


def validated_by(validator, extra="ignore"):
    class Call(BaseModel, extra=extra):
        timeout: float = 0
        count: int = 0

        convert = pydantic.model_validator(mode="before")(lambda data: validator(data))

    return Call


@pytest.mark.parametrize("extra", ["ignore", "allow", "forbid"])
@pytest.mark.parametrize(
    ("validator", "timeout"),
    [
        (convert_if_missing, 5),
        (lambda data: convert_if_missing(dict(data)), 5),
        (lambda data: convert_if_missing(copy.deepcopy(data)), 5),
        (convert_and_lower, 5),
        (lambda data: data, 5000),
        (lambda data: {"timeout": 1, "count": 1} | data, 5000),
        (refuse_unknown_keys, 5000),
    ],
)
def test_a_validator_keeps_the_keys_that_it_asks_for_and_the_others_are_matched(
    validator, timeout, extra
):
    calls = received(list[validated_by(validator, extra)], [{"Timeout": 5000, "Count": 3}] * 2)

    assert [call.model_dump() for call in calls] == [{"timeout": timeout, "count": 3}] * 2


@pytest.mark.parametrize("key", ["Count", "count"])
def test_a_validators_refusal_stands_in_whichever_spelling_it_reads(key):
    def limit(data):
        if data.get(key, 0) > 10:
            raise ValueError
        return data

    with pytest.raises(UnfitData, match="value_error"):
        received(validated_by(limit), {"Count": 11})


def test_exact_aliases_are_read_in_the_models_order():
    class Login(BaseModel):
        user: str = Field(validation_alias=AliasChoices("user", "User"))

    assert received(Login, {"User": "second", "user": "first"}).user == "first"


@each_kind
@pytest.mark.parametrize("keys", [("to", "To"), ("To", "to"), ("TO", "To")])
def test_two_keys_for_one_field_fail_for_good_naming_only_the_field(worker, kind, keys):
    @worker.job("MailJob")
    def mail(ctx, box: Box[dict[str, list[kind]]]):
        pass

    attempt = run_job(worker, "MailJob", {"Item": {SECRET: [dict.fromkeys(keys, SECRET)]}})

    assert (attempt.status, attempt.dead_lettered) == (Status.FAILED, True)
    assert attempt.error.endswith("Two keys could be the field `to` - at `$.item[...][...]`")


@pytest.mark.parametrize("data", [{"count": 1, "COUNT": 2}, {"n": 1, "TOTAL": 2}])
def test_two_keys_for_one_field_are_found_through_its_aliases(data):
    class Counted(BaseModel, alias_generator=to_pascal, populate_by_name=True):
        count: int = 0
        total: int = Field(0, validation_alias=AliasChoices("n", "total"))

    with pytest.raises(UnfitData, match="Two keys could be the field"):
        received(Counted, data)


@each_library
def test_fields_that_differ_only_in_case_must_be_spelt_exactly(receive):
    @dataclass
    class Link:
        url: int = 0
        URL: int = 0

    assert receive(Link, {"URL": 1, "url": 2}) == Link(2, 1)
    assert receive(Link, {"URL": 1}) == Link(0, 1)
    with pytest.raises(UnfitData, match="One key could be the field `URL` or `url`"):
        receive(Link, {"Url": 1})


def test_keys_of_no_field_may_differ_only_in_case():
    assert received(AsOpenModel, {"To": "a", "x": 1, "X": 2}).model_extra == {"x": 1, "X": 2}


@pytest.mark.parametrize("kind", [Box[list[Box[Decimal]]], ModelBox[list[ModelBox[Decimal]]]])
def test_a_decimal_keeps_its_digits_under_a_name_in_another_case(kind):
    box = received_from_text(kind, '{"Item": [{"ITEM": 99999999999999.90}]}')

    assert str(box.item[0].item) == "99999999999999.90"


def test_a_data_schema_judges_the_names_that_the_handler_gets():
    schema = {"required": ["item"], "properties": {"item": {"maximum": 0.3}}}

    assert received(Box[float], {"Item": 0.3}, data_schema=schema) == Box(0.3)
    with pytest.raises(UnfitData, match="maximum"):
        received_from_text(Box[float], '{"Item": 0.30000000000000001}', data_schema=schema)


def test_a_data_schema_may_spell_the_names_as_they_are_sent():
    schema = {"properties": {"Item": {"maximum": 3}}, "additionalProperties": False}

    assert received(Box[int], {"Item": 3}, data_schema=schema) == Box(3)
    with pytest.raises(UnfitData, match="maximum"):
        received(Box[int], {"Item": 4}, data_schema=schema)


@pytest.mark.parametrize("sent", ["Item", "ITEM"])
@pytest.mark.parametrize(("limited", "other"), [("item", "Item"), ("Item", "item")])
def test_no_spelling_escapes_a_data_schema(sent, limited, other):
    schema = {"properties": {limited: {"maximum": 3}, "stats": {"properties": {other: {}}}}}

    assert received(Box[int], {sent: 3}, data_schema=schema) == Box(3)
    with pytest.raises(UnfitData, match="maximum"):
        received(Box[int], {sent: 4}, data_schema=schema)


def test_a_data_schema_of_draft_3_may_have_schemas_for_types():
    draft = {"$schema": "http://json-schema.org/draft-03/schema#"}
    schema = draft | {"properties": {"item": {"type": [{"type": "string"}, "null"]}}}

    assert received(Box[str], {"Item": "a"}, data_schema=schema) == Box("a")


@each_library
def test_an_int_enum_takes_the_number_that_dotnet_sends(receive):
    assert receive(Box[Level], {"Item": 1}).item is Level.HIGH


@each_library
@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (Priority, 7301),
        (Box[Priority | None], {"Item": 7301}),
        (Box[dict[str, list[Priority]]], {"Item": {"k": ["Low", 7301]}}),
    ],
)
def test_a_text_enum_that_gets_a_number_says_to_use_an_int_enum(receive, kind, data):
    with pytest.raises(UnfitData, match=r"Priority is a text enum.*IntEnum") as caught:
        receive(kind, data)

    assert "7301" not in str(caught.value)


@each_library
@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (Priority, "Medium"),
        (Priority, True),
        (Level, 2),
        (tuple[Priority, str], ["Low", 1]),
        (tuple[Priority | int, str], [1, 1]),
    ],
)
def test_other_errors_say_nothing_of_an_int_enum(receive, kind, data):
    with pytest.raises(UnfitData) as caught:
        receive(kind, data)

    assert "IntEnum" not in str(caught.value)


@dataclass
class Branch:
    left: "Branch | None" = None
    right: "Branch | None" = None


def test_a_type_is_read_once_for_all_its_data_unless_that_would_grow_without_end():
    def tree(depth):
        return {"Left": tree(depth - 1), "Right": tree(depth - 1)} if depth else {}

    decoder = DataDecoder(Branch)
    decoder.match_names(tree(2))
    kept = decoder.root()

    assert decoder.decode(decoder.match_names(tree(1)), None) == Branch(Branch(), Branch())
    assert decoder.root() is kept
    assert decoder.decode(decoder.match_names(tree(10)), None).right.left.right
    assert decoder.root().tree.size == 1


def test_a_key_that_is_not_text_changes_nothing_for_later_data():
    decoder = DataDecoder(dict[str, Branch])
    decoder.match_names({Decimal(1): {"left": {}}})

    assert decoder.decode(decoder.match_names({"a": {"Left": {}}}), None) == {"a": Branch(Branch())}
