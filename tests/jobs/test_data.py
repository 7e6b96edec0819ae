import builtins
import json
import socket
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Literal, NotRequired, TypedDict

import msgspec
import pydantic
import pytest

from milvaion_worker import ConfigurationError, Status
from milvaion_worker.testing import run_job
from milvaion_worker.worker import app_of

SECRET = "hunter2"


@dataclass
class Address:
    city: Annotated[str, msgspec.Meta(description="Where to")]
    since: datetime | None = None


@dataclass
class AsDataclass:
    count: int
    address: Address | None = None
    kind: Literal["mail"] = "mail"


class AsTypedDict(TypedDict):
    count: int
    address: NotRequired[Address | None]
    kind: NotRequired[Literal["mail"]]


class AsStruct(msgspec.Struct):
    count: int
    address: Address | None = None
    kind: Literal["mail"] = "mail"


class AsModel(pydantic.BaseModel):
    count: int
    address: Address | None = None
    kind: Literal["mail"] = "mail"


@dataclass
class Tree:
    children: list["Tree"] = field(default_factory=list)


class ModelTree(pydantic.BaseModel):
    children: list["ModelTree"] = []


@dataclass
class Checked:
    token: str

    def __post_init__(self):
        check(self.token)


class CheckedModel(pydantic.BaseModel):
    token: Annotated[str, pydantic.AfterValidator(lambda token: check(token))]


def check(token):
    error, _, _ = token.partition(" ")
    raise getattr(builtins, error)(f"bad token {token}")


@pydantic.dataclasses.dataclass
class PydanticDataclass:
    count: pydantic.PositiveInt


each_kind = pytest.mark.parametrize("kind", [AsDataclass, AsTypedDict, AsStruct, AsModel])


def add_echo(worker, kind, **options):
    received = []

    @worker.job("EchoJob", **options)
    def echo(ctx, data: kind) -> kind:
        received.append(data)
        return data

    return received


@each_kind
def test_data_is_decoded_and_unknown_fields_are_ignored(worker, kind):
    received = add_echo(worker, kind)
    address = {"city": "Oslo", "since": "2026-01-02T00:00:00Z"}
    data = {"count": 2, "address": address, "kind": "mail"}

    assert run_job(worker, "EchoJob", data | {"unknown": 1}).result == data
    decoded = Address("Oslo", datetime(2026, 1, 2, tzinfo=UTC))
    assert received == [kind(count=2, address=decoded, kind="mail")]


@each_kind
@pytest.mark.parametrize(
    ("data", "name"),
    [
        ({"count": SECRET}, "count"),
        ({"count": 1, "kind": SECRET}, "kind"),
        ({"count": 1, "address": {"city": "Oslo", "since": SECRET}}, "address.since"),
        ({"other": SECRET}, "count"),
    ],
)
def test_unfit_data_fails_for_good_naming_the_field_and_not_its_value(worker, kind, data, name):
    add_echo(worker, kind)

    attempt = run_job(worker, "EchoJob", data)

    assert (attempt.status, attempt.dead_lettered) == (Status.FAILED, True)
    assert name in attempt.error
    assert SECRET not in repr([attempt, *(line.data for line in attempt.logs)])


@each_kind
def test_no_data_names_the_missing_field(worker, kind):
    add_echo(worker, kind)

    assert "`count`" in run_job(worker, "EchoJob").error


@pytest.mark.parametrize("kind", [Checked, CheckedModel])
@pytest.mark.parametrize("error", ["ValueError", "TypeError", "AssertionError", "KeyError"])
def test_a_types_own_check_cannot_leak_the_value(worker, kind, error):
    add_echo(worker, kind)

    attempt = run_job(worker, "EchoJob", {"token": f"{error} {SECRET}"})

    assert attempt.dead_lettered
    assert SECRET not in attempt.error


@pytest.mark.parametrize("kind", [PydanticDataclass, list[PydanticDataclass]])
def test_a_type_whose_validators_would_be_skipped_is_refused(worker, kind):
    with pytest.raises(ConfigurationError, match=r"Make it a pydantic\.BaseModel"):
        add_echo(worker, kind)


def test_a_results_keys_become_text_as_in_the_json_module(worker):
    counts = {True: 1, None: 2, 3: 3, datetime(2026, 1, 2, tzinfo=UTC): 4}
    worker.add_job("CountJob", lambda ctx: counts)

    assert list(run_job(worker, "CountJob").result) == ["true", "null", "3", "2026-01-02T00:00:00Z"]


@pytest.mark.parametrize(
    ("kind", "data"), [(list[int], [1]), (str, "12"), (bool, False), (int | None, None)]
)
def test_plain_json_types_arrive_as_they_are(worker, kind, data):
    received = add_echo(worker, kind)

    assert run_job(worker, "EchoJob", data).result == data
    assert received == [data]


@each_kind
def test_annotations_become_schemas_that_the_dashboard_can_read(worker, kind):
    add_echo(worker, kind)
    definition = app_of(worker)["EchoJob"].definition
    schema = definition.data_schema

    assert definition.result_schema == schema
    assert schema["required"] == ["count"]
    types = {name: part["type"] for name, part in schema["properties"].items()}
    assert types == {"count": "integer", "address": "object", "kind": "string"}
    assert schema["properties"]["kind"]["enum"] == ["mail"]
    assert schema["properties"]["address"]["properties"]["since"]["format"] == "date-time"
    assert not any(word in json.dumps(schema) for word in ("$ref", "$defs", "anyOf", "const"))


@pytest.mark.parametrize("kind", [Tree, ModelTree])
def test_a_recursive_type_is_decoded_and_its_schema_ends(worker, kind):
    received = add_echo(worker, kind)

    run_job(worker, "EchoJob", {"children": [{}]})

    assert received == [kind(children=[kind()])]
    schema = app_of(worker)["EchoJob"].definition.data_schema
    assert schema["properties"]["children"]["items"] == {"type": "object"}


@pytest.mark.parametrize(
    ("data", "name"), [({"pin": SECRET}, "$.pin"), ({}, "'pin'"), ({"pin": 1, "x": SECRET}, "'x'")]
)
def test_an_explicit_schema_is_enforced(worker, data, name):
    schema = {
        "properties": {"pin": {"$ref": "#/$defs/pin"}},
        "required": ["pin"],
        "additionalProperties": False,
        "$defs": {"pin": {"type": "integer"}},
    }
    add_echo(worker, dict, data_schema=schema)

    attempt = run_job(worker, "EchoJob", data)

    assert attempt.dead_lettered
    assert name in attempt.error
    assert SECRET not in attempt.error
    assert run_job(worker, "EchoJob", {"pin": 1}).status is Status.COMPLETED


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_a_remote_reference_is_refused_and_never_fetched(worker, keyword):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"

        with pytest.raises(ConfigurationError, match="never fetched"):
            add_echo(worker, dict, data_schema={"properties": {"to": {keyword: url}}})

        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"$ref": "#/components/a", "components": {"a": {"$ref": "b.json"}}}, "never fetched"),
        ({"$schema": 7}, "a draft's URL"),
    ],
)
def test_a_schema_that_could_check_nothing_is_refused_at_registration(worker, schema, message):
    with pytest.raises(ConfigurationError, match=message):
        add_echo(worker, dict, data_schema=schema)


@pytest.mark.parametrize(
    ("schema", "message"),
    [({"items": {"$ref": "#"}}, "nested too deeply"), ({"prefixItems": [False]}, "is `false`")],
)
def test_a_schema_that_names_no_rule_still_fails_the_job_for_good(worker, schema, message):
    add_echo(worker, list, data_schema=schema)

    attempt = run_job(worker, "EchoJob", json.loads("[" * 300 + "]" * 300))

    assert attempt.dead_lettered
    assert message in attempt.error
