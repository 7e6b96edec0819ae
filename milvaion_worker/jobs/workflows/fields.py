"""Stand-ins for values that exist only once a workflow runs: its input and its steps' results."""

import re
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import NODEFAULT

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.workflows.conditions import PARENTHESES, Comparison, Condition
from milvaion_worker.jobs.workflows.literals import literal_for
from milvaion_worker.jobs.workflows.refusals import refusal
from milvaion_worker.jobs.workflows.shapes import ANY, NULL, Member, Shape, union
from milvaion_worker.options.fields import hint_among

if TYPE_CHECKING:
    from milvaion_worker.jobs.workflows.workflow import Step, Workflow

_MAPPABLE = re.compile(r"[^.$\s]([^.]*[^.\s])?")
_COMPARABLE = re.compile(r"""[^\s'"()]+""")


class Field:
    """A workflow's input, a step's result, or a field of one, such as `price["cents"]`."""

    def __init__(
        self,
        workflow: "Workflow",
        step: "Step[Any] | None",
        root: Shape,
        path: tuple[tuple[str, Member], ...] = (),
    ) -> None:
        self._workflow = workflow
        self._step = step
        """`None` for the input."""
        self._root = root
        self._path = path

    def __getitem__(self, key: str) -> "Field":
        try:
            if not isinstance(key, str):
                raise ConfigurationError(
                    "Milvaion reaches only the fields of objects, by name. Pass a list whole, "
                    "and let the job dispatch a run for each item."
                )
            return self._inner(key)
        except ConfigurationError as error:
            raise refusal(f"read {self!r}[{key!r}]", error) from None

    def keys(self) -> list[str]:
        """The names of the fields, so that `{**price, "note": "x"}` can unpack them."""
        try:
            return list(self._all_fields())
        except ConfigurationError as error:
            raise refusal(f"unpack {self!r}", error) from None

    if not TYPE_CHECKING:  # A type checker should go on refusing every attribute.

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_"):
                raise AttributeError(name)
            remedy = f"Write its fields in brackets, as in [{name!r}]."
            raise _NoAttribute(str(refusal(f"read {self!r}.{name}", remedy)))

    def __eq__(self, constant: object) -> Condition:  # type: ignore[override]
        return self._compare("==", constant)

    def __ne__(self, constant: object) -> Condition:  # type: ignore[override]
        return self._compare("!=", constant)

    def __lt__(self, constant: int) -> Condition:
        return self._compare("<", constant)

    def __le__(self, constant: int) -> Condition:
        return self._compare("<=", constant)

    def __gt__(self, constant: int) -> Condition:
        return self._compare(">", constant)

    def __ge__(self, constant: int) -> Condition:
        return self._compare(">=", constant)

    def __repr__(self) -> str:
        source = self._step._name if self._step is not None else "input"
        return source + "".join(f"[{key!r}]" for key in self._keys)

    def _has_no_value(self, *_other: object) -> NoReturn:
        raise refusal(
            f"use {self!r} as a value",
            "It has none until the workflow runs. Pass it to a step as it is, and compute or "
            "format in the job. To branch, pass a comparison such as step['ok'] == True as when=.",
        )

    def _is_no_condition(self, _other: object = None) -> NoReturn:
        merging = "To add to a step's data, write {**step, 'name': value}."
        raise refusal(f"join {self!r}", f"It is no comparison. {PARENTHESES} {merging}")

    # Several of these would otherwise work, and put the stand-in's name in place of the value.
    __bool__ = __str__ = __format__ = __iter__ = __len__ = __int__ = __float__ = _has_no_value
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _has_no_value
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _has_no_value
    __pow__ = __neg__ = __abs__ = __round__ = __hash__ = _has_no_value
    __and__ = __rand__ = __or__ = __ror__ = __invert__ = _is_no_condition

    @property
    def _keys(self) -> tuple[str, ...]:
        return tuple(key for key, _ in self._path)

    @property
    def _own_shape(self) -> Shape:
        return self._path[-1][1].shape if self._path else self._root

    @property
    def _has_null_parent(self) -> bool:
        return any("null" in member.shape.kinds for _, member in self._path[:-1])

    @property
    def _member(self) -> Member:
        """What a step gets. A field of an object that is null arrives as null."""
        shape = union(self._own_shape, NULL) if self._has_null_parent else self._own_shape
        may_be_absent = any(m.may_be_absent and m.default is NODEFAULT for _, m in self._path)
        return Member(shape, may_be_absent=may_be_absent)

    def _inner(self, key: str) -> "Field":
        shape = self._own_shape
        # Within a result a null only makes its fields null, but the result itself must be there.
        if not shape.kinds - ({"null"} if self._path else set()) <= {"object", "any"}:
            raise ConfigurationError(
                f"{self!r} is {shape}, and Milvaion reads only the fields of an object. "
                + _how_to_make_an_object(shape)
            )
        name, member = _member_of(shape, key)
        if self._step is not None:
            check_mappable(name)
            if member.may_be_absent and member.default not in (NODEFAULT, None):
                raise ConfigurationError(
                    f"With omit_defaults, Milvaion would not see the default of {name!r}. "
                    "Turn that off for the result's type."
                )
        return Field(self._workflow, self._step, self._root, (*self._path, (name, member)))

    def _all_fields(self) -> dict[str, "Field"]:
        shape = self._member.shape
        if not shape.is_object_or_any:
            raise ConfigurationError(
                f"{self!r} is {shape}, and Milvaion passes only the named fields of an object. "
                + _how_to_make_an_object(shape)
            )
        if "any" in shape.kinds or any(choice.rest for choice in shape.choices):
            raise ConfigurationError(
                f"{self!r} may have fields that are not declared, and Milvaion passes only named "
                "ones. Declare them all in a dataclass or the like, or name each in a dict."
            )
        return {name: self._inner(name) for choice in shape.choices for name in choice.members}

    def _compare(self, operator: str, constant: object) -> Condition:
        try:
            return Condition((self._comparison(operator, constant),))
        except ConfigurationError as error:
            raise refusal(f"compare {self!r}", error) from None

    def _comparison(self, operator: str, constant: object) -> Comparison:
        self._check_comparable(operator, constant)
        return Comparison(
            self, operator, constant, literal_for(self._own_shape, operator, constant)
        )

    def _check_comparable(self, operator: str, constant: object) -> None:
        if isinstance(constant, Field | Condition):
            problem = "Milvaion compares only with constants. Let a job compare the two."
        elif self._step is None:
            problem = "Conditions cannot read the input. Let a first step return the field."
        elif not self._path:
            problem = "Milvaion compares only a field of a result. Return an object that has one."
        elif not all(map(_COMPARABLE.fullmatch, self._keys)):
            problem = "Milvaion would misread a name with a space, a quote or a bracket. Rename it."
        elif operator == "!=" and self._has_null_parent:
            problem = "Its object may be None, for which != has no known answer. Use ==."
        else:
            return
        raise ConfigurationError(problem)


class _NoAttribute(ConfigurationError, AttributeError):
    """It is an `AttributeError` too, so that a library's `hasattr` gets an answer."""


def _how_to_make_an_object(shape: Shape) -> str:
    if shape.kinds == {"object", "null"}:
        return "Drop None from its type."
    return "Put the value in a dataclass or the like."


def check_mappable(key: str) -> None:
    if not _MAPPABLE.fullmatch(key):
        raise ConfigurationError(
            f"Milvaion cannot reach the field {key!r}: a name in its paths has no dot, no space "
            "at an end and no $ in front. Rename the field."
        )


def _member_of(shape: Shape, key: str) -> tuple[str, Member]:
    """In a union of objects, a field that only some of them have may be absent."""
    objects = [choice for choice in shape.choices if choice.kind != "null"]
    name = next(filter(None, (each.name_for(key) for each in objects)), key)
    found = [
        each.members.get(name) or Member(each.rest or ANY)
        for each in objects
        if name in each.members or each.rest or each.kind == "any"
    ]
    if not found:
        known = list(dict.fromkeys(name for each in objects for name in each.members))
        hint = hint_among(key, known)
        raise ConfigurationError(f"There is no such field.{hint}")
    if len(objects) == 1:
        return name, found[0]
    may_be_absent = len(found) < len(objects) or any(each.may_be_absent for each in found)
    return name, Member(union(*(each.shape for each in found)), may_be_absent=may_be_absent)
