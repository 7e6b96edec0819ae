"""What the dashboard makes of a job's schemas: its form's example, and its workflow pickers."""

import enum
import json
import math
import uuid
from dataclasses import InitVar, dataclass, field, make_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address, IPv6Network
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypeVar

import attrs
import jsonschema
import msgspec
import pydantic
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field, RootModel, computed_field
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from milvaion_worker.jobs.data.encoding import encode_result
from milvaion_worker.jobs.data.schemas import result_schema_of
from tests.jobs.definitions import definition_of, received

T = TypeVar("T")
FORM_FORMATS = {
    "date-time": "2026-12-14T09:00:00.000Z",
    "date": "2026-12-14",
    "email": "user@example.com",
    "uri": "https://example.com",
}


def form_example(schema, name=""):
    """The dashboard's rules, of which the first that applies wins."""
    if "default" in schema:
        return schema["default"]
    if "enum" in schema:
        return schema["enum"][0]
    match schema.get("type"):
        case "string":
            return FORM_FORMATS.get(schema.get("format"), f"<{name}>" * ("description" in schema))
        case "object":
            return {k: form_example(v, k) for k, v in schema.get("properties", {}).items()}
        case kind:
            return {"integer": 0, "number": 0, "boolean": False, "array": []}.get(kind)


def data_schema(kind, **options):
    """As it is registered, where infinity has become null."""
    schema = json.loads(msgspec.json.encode(definition_of(kind, **options).data_schema))
    jsonschema.Draft202012Validator.check_schema(schema)
    return schema


def received_example(kind, **options):
    return received(kind, json.dumps(form_example(data_schema(kind, **options))), **options)


def as_dataclass(kind, *default):
    return make_dataclass("Data", [("value", kind, *(field(default=d) for d in default))])


def as_struct(kind, *default):
    return msgspec.defstruct("Data", [("value", kind, *default)], forbid_unknown_fields=True)


def as_model(kind, *default):
    return pydantic.create_model("Data", value=(kind, *(default or [...])))


each_container = pytest.mark.parametrize("container", [as_dataclass, as_struct, as_model])


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Span(NamedTuple):
    start: datetime
    length: timedelta
    label: str = ""


class Reference(TypedDict):
    id: uuid.UUID
    at: NotRequired[time]


@dataclass
class Line:
    """A docstring becomes a description."""

    price: Decimal
    id: uuid.UUID = field(default_factory=uuid.uuid4)
    created: datetime = field(default_factory=datetime.now)
    tags: list[str] = field(default_factory=lambda: ["new"])


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class Chain:
    id: int
    next: "Chain | None"


class Card(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    expires: datetime
    code: str


class Transfer(msgspec.Struct, tag=True):
    account: uuid.UUID
    code: time


class Refund(msgspec.Struct, tag=True):
    code: int
    account: Line


class Row(msgspec.Struct, tag=True, array_like=True):
    at: datetime


class CardModel(BaseModel, extra="forbid"):
    kind: Literal["card"]
    expires: date


class TransferModel(BaseModel):
    kind: Literal["transfer"] = "transfer"
    account: uuid.UUID


class Aliased(BaseModel, alias_generator=to_camel, extra="forbid"):
    first_name: str
    total: int = Field(alias="sum")
    read: int = Field(validation_alias="in", serialization_alias="out")
    either: int = Field(validation_alias=AliasChoices(AliasPath("all", 0), "one"))
    hidden: int = Field(0, exclude=True)

    @computed_field
    def full_name(self) -> str:
        return self.first_name


class Unpacked(BaseModel, extra="forbid"):
    first: str = Field(validation_alias=AliasPath("names", 0))
    born: date = Field(validation_alias=AliasPath("names", 1))
    died: date = Field(validation_alias=AliasPath("names", -1))
    id: uuid.UUID = Field(validation_alias=AliasPath("user", "id"))
    age: int = Field(validation_alias=AliasPath("user", "age"))
    rank: int = Field(3, validation_alias=AliasPath("scores", "rank"))


PERSON = Aliased.model_validate({"firstName": "a", "sum": 1, "in": 2, "one": 3})
ORDINARY_TYPES = [
    *(str, int, float, bool, bytes, Any, None, Decimal, uuid.UUID),
    *(datetime, date, time, timedelta, Colour, Level, Literal["b", "a"], Literal[1]),
    *(list[int], set[str], frozenset[int], tuple[int, ...], dict[str, int], list[Line]),
    *(tuple[int, str], tuple[datetime, Colour, Line], Span, Reference, Line, Box[time], Chain),
    *(int | None, uuid.UUID | None, Colour | None, Line | None, tuple[float, float] | None),
    *(int | str, str | list[str], list[str] | str, datetime | int, uuid.UUID | int | None),
    *(Colour | int, Level | str, Literal["auto"] | int, Literal["a", 1], int | Line),
]
MSGSPEC_TYPES = [
    *(Card | Transfer, Transfer | Refund, Transfer | Card, Transfer | Card | None, Row, Aliased),
    int | msgspec.UnsetType,
    Annotated[bytes, msgspec.Meta(description="A file")],
    Annotated[uuid.UUID, msgspec.Meta(description="An id")],
    *(Annotated[kind, msgspec.Meta(tz=tz)] for kind in (datetime, time) for tz in (True, False)),
    Annotated[int, msgspec.Meta(ge=1, examples=[5])],
]
PYDANTIC_TYPES = [
    *(CardModel | TransferModel, TransferModel | CardModel, Aliased, RootModel[uuid.UUID]),
    Annotated[TransferModel | CardModel, Field(discriminator="kind")],
    *(Path, IPv4Address, IPv6Network, pydantic.IPvAnyAddress, pydantic.HttpUrl, pydantic.UUID4),
    Unpacked,
    *(pydantic.SecretStr, pydantic.AwareDatetime, pydantic.Json, date | datetime),
    Annotated[pydantic.Base64Bytes, Field(description="A file")],
    Annotated[str, Field(pattern="^[A-Z]{3}$", examples=["EUR"])],
]


@pytest.mark.parametrize(
    ("container", "kind"),
    [
        *((c, kind) for c in (as_dataclass, as_struct, as_model) for kind in ORDINARY_TYPES),
        *((as_struct, kind) for kind in MSGSPEC_TYPES),
        *((as_model, kind) for kind in PYDANTIC_TYPES),
    ],
)
def test_the_forms_example_decodes_and_its_field_stays_required(container, kind):
    data_type = container(kind)

    assert isinstance(received_example(data_type), data_type)
    assert data_schema(data_type)["required"] == ["value"]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (Card | Transfer, Card),
        (Transfer | Card, Transfer),
        (Chain | None, Chain),
        (Aliased, Aliased),
        (Reference, dict),
    ],
)
def test_the_example_of_the_whole_data_decodes(kind, expected):
    assert type(received_example(kind)) is expected


@each_container
@pytest.mark.parametrize(
    ("kind", "default"),
    [(int | None, None), (Colour, Colour.BLUE), (Decimal, Decimal("1.50")), (time, time(9, 30))],
)
def test_a_real_default_is_the_example_and_has_no_note(container, kind, default):
    data_type = container(kind, default)

    assert received_example(data_type).value == default
    assert "example" not in json.dumps(data_schema(data_type))


@each_container
@pytest.mark.parametrize(("kind", "default"), [(float, math.inf), (int, None)])
def test_a_default_that_its_own_field_would_refuse_is_not_the_example(container, kind, default):
    assert received_example(container(kind, default)).value == 0


def test_a_default_that_is_spelt_for_output_is_not_the_example():
    assert received_example(as_model(Aliased, PERSON)).value.read == 0
    assert received_example(as_model(list[Aliased], [PERSON])).value == []


def test_the_default_of_a_secret_is_not_published():
    assert "hunter2" not in json.dumps(data_schema(as_model(pydantic.SecretStr, "hunter2")))


def test_a_default_that_is_only_an_example_says_so_where_the_form_shows_it():
    kind = as_struct(Annotated[uuid.UUID, msgspec.Meta(description="The order")])

    assert data_schema(kind)["properties"]["value"]["description"] == (
        "The order. Format: uuid. The default is only an example."
    )
    assert "default" not in result_schema_of(kind)["properties"]["value"]


def test_a_field_with_an_alias_path_is_described_where_it_is_read():
    schema = data_schema(Unpacked)

    assert paths_in_picker(schema) == {
        "names",
        "user",
        "user.id",
        "user.age",
        "scores",
        "scores.rank",
    }
    assert schema["required"] == ["names", "user"]
    assert "first" in result_schema_of(Unpacked)["properties"]


def test_a_union_requires_only_what_all_its_members_require():
    schema = data_schema(Transfer | Card)

    assert schema["required"] == ["type", "code"]
    assert schema["properties"]["type"]["enum"] == ["Transfer", "Card"]


def test_a_union_names_its_other_types_where_the_form_shows_them():
    value = data_schema(as_struct(int | str))["properties"]["value"]

    assert (value["type"], value["description"]) == ("integer", "Type: integer or string.")


def test_the_example_of_an_explicit_schema_fits_it():
    schema = {
        "type": "object",
        "properties": {
            "id": {"$ref": "#/$defs/id"},
            "size": {"oneOf": [{"const": "auto"}, {"type": "integer"}]},
            "note": {"type": ["string", "null"], "default": None},
        },
        "$defs": {"id": {"type": "string", "format": "uuid"}},
    }

    assert received_example(dict, data_schema=schema) == {
        "id": str(uuid.UUID(int=0)),
        "size": "auto",
        "note": None,
    }


class Renamed(msgspec.Struct, rename="pascal", tag_field="Kind", tag="renamed"):
    unit_price: Decimal
    person: Aliased


class Nested(BaseModel):
    person: Aliased | None = Field(serialization_alias="Person")
    extra: Line

    @computed_field(alias="Copy")
    def twin(self) -> Aliased:
        return self.person


@pydantic.dataclasses.dataclass
class Checked:
    row_count: int = Field(0, ge=0)


@dataclass
class Export:
    outcome: Line | Checked
    path: Path = Path("out.csv")
    rows: InitVar[int] = 0
    previous: "Export | None" = None


class Report(msgspec.Struct, tag=True, rename="camel"):
    last_export: Export


class Summary(TypedDict):
    outcome: Line | Checked


@attrs.define
class Upload:
    path: Path
    outcome: Line | Checked


def paths_in_result(value):
    members = value.items() if isinstance(value, dict) else ()
    return {
        f"{k}{rest}" for k, v in members for rest in ["", *map(".".__add__, paths_in_result(v))]
    }


def paths_in_picker(schema):
    """The pickers list properties through nested objects."""

    def outline(part):
        members = part.get("properties", {}) if part.get("type") == "object" else {}
        return {name: outline(member) for name, member in members.items()}

    return paths_in_result(outline(schema))


LINE = Line(Decimal(1))
CARD, TRANSFER = Card(datetime(2026, 1, 2), "1"), Transfer(uuid.UUID(int=0), time(9))


@pytest.mark.parametrize(
    ("kind", "results"),
    [
        (Aliased, [PERSON]),
        (Aliased | None, [PERSON]),
        (RootModel[Aliased], [RootModel[Aliased](PERSON)]),
        (Nested, [Nested(person=PERSON, extra=LINE)]),
        (Renamed, [Renamed(Decimal(1), PERSON)]),
        (Box[Aliased], [Box(PERSON)]),
        (Box[int | Line], [Box(1), Box(LINE)]),
        (Reference, [{"id": uuid.UUID(int=0), "at": time(9)}]),
        (Card | Transfer, [CARD, TRANSFER]),
        (Aliased | Line | None, [PERSON, LINE]),
        (Annotated[Line | Checked, "Either"], [LINE, Checked()]),
        (Box[Line | Checked], [Box(LINE), Box(Checked())]),
        (Upload, [Upload(Path(), LINE), Upload(Path(), Checked())]),
        (Checked, [Checked()]),
        (Summary, [{"outcome": LINE}, {"outcome": Checked()}]),
        (Report, [Report(Export(LINE)), Report(Export(Checked()))]),
        (Export, [Export(LINE), Export(Checked())]),
    ],
)
def test_the_pickers_offer_exactly_the_paths_that_results_have(kind, results):
    paths = set().union(*(paths_in_result(json.loads(encode_result(r))) for r in results))

    assert paths_in_picker(result_schema_of(kind)) == paths


def test_a_job_has_one_schema_for_what_a_model_reads_and_one_for_what_it_writes():
    definition = definition_of(Aliased)

    assert paths_in_picker(definition.data_schema) == {"firstName", "sum", "in", "one", "hidden"}
    assert paths_in_picker(definition.result_schema) == json.loads(encode_result(PERSON)).keys()
