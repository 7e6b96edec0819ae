"""Follow the handler's type through the data, whether msgspec or Pydantic reads each part."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from milvaion_worker.jobs.data import msgspec_schema, pydantic_schema

Node = msgspec_schema.Node | pydantic_schema.Node


class _Tree:
    size = 0
    """How many places have been read so far. For a recursive type, it grows with the data."""


class Place:
    """What the type expects at one place in the data.

    All items of a list, or values of a dict, share one place. So the type is read once for them
    all, and `path` holds no key that is data.
    """

    def __init__(self, choices: Iterable[Node], path: str, tree: "_Tree") -> None:
        self.choices = list(choices)
        self.path = path
        self.tree = tree
        tree.size += 1
        self._inner: dict[str | int | None, Place] = {}
        self._narrowed: dict[tuple[int, ...], Place] = {}

    @classmethod
    def root(cls, info: Any) -> "Place":
        """The place of the whole data, for a result of `msgspec.inspect.type_info`."""
        return cls(msgspec_schema.Node(info).choices(), "$", _Tree())

    @cached_property
    def kinds(self) -> set[str]:
        return {choice.kind for choice in self.choices}

    @cached_property
    def is_typed(self) -> bool:
        return bool(self.kinds) and "any" not in self.kinds

    @cached_property
    def takes_other_keys(self) -> bool:
        return any(choice.takes_other_keys() for choice in self.choices)

    @cached_property
    def names(self) -> dict[str, str]:
        """Each key that names a field here, with that field's first name."""
        return {key: name for choice in self.choices for key, name in choice.names().items()}

    @cached_property
    def output_names(self) -> dict[str, str | None]:
        """Each key that a model writes and cannot read here, with the key that it reads, if any."""
        pairs = (pair for choice in self.choices for pair in choice.output_names().items())
        return {key: name for key, name in pairs if key not in self.names}

    @cached_property
    def position_count(self) -> int:
        """How many of an array's first items have places of their own, as in a tuple."""
        return max((choice.position_count() for choice in self.choices), default=0)

    def names_in_any_case(self, key: str) -> list[str]:
        return self._names_by_fold.get(fold(key), [])

    def at(self, key: str | int) -> "Place":
        """The place of the member or the item `key`."""
        slot: str | int | None
        if isinstance(key, int):
            slot = min(key, self.position_count)
        else:
            key = str(key)  # A hook may have put another kind of key into `ctx.data`.
            slot = key if key in self.names else None
        if slot not in self._inner:
            nodes = [node for choice in self.choices for node in choice.nodes_at(key)]
            path = self.path + (f".{slot}" if isinstance(slot, str) else "[...]")
            self._inner[slot] = Place(
                (c for node in nodes for c in node.choices()), path, self.tree
            )
        return self._inner[slot]

    def selected_by(self, value: dict[str, Any] | list[Any]) -> "Place":
        """Leave out the union members that the value's tag rules out, since fields may differ."""
        if not self._tags:
            return self
        fitting = tuple(n for n, tags in enumerate(self._tags) if _has_tags(value, tags))
        if fitting and fitting not in self._narrowed:
            self._narrowed[fitting] = Place(
                (self.choices[n] for n in fitting), self.path, self.tree
            )
        return self._narrowed.get(fitting, self)

    def group_by_tag(self, values: list[Any]) -> dict["Place", list[Any]]:
        """The objects and arrays in `values`, under the place that each selects."""
        if not self._tags:
            return {self: values}
        groups = defaultdict(list)
        for value in values:
            groups[self.selected_by(value)].append(value)
        return groups

    @cached_property
    def _names_by_fold(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.names:
            names[fold(name)].append(name)
        return names

    @cached_property
    def _tags(self) -> list[dict[str | int, list[Any]]]:
        tags = [choice.tags() for choice in self.choices]
        return tags if len(tags) > 1 and any(tags) else []


def parts_of(value: dict[str, Any] | list[Any]) -> Iterable[tuple[Any, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value)


def fold(key: object) -> str:
    # A hook may have put a key that is not text into `ctx.data`.
    return str(key).casefold()


def _has_tags(value: dict[str, Any] | list[Any], tags: dict[str | int, list[Any]]) -> bool:
    """A tag that is missing rules nothing out."""
    members: dict[Any, Any] = value if isinstance(value, dict) else dict(enumerate(value))
    for name, allowed in tags.items():
        keys = [name] if name in members else [key for key in members if fold(key) == fold(name)]
        if keys and members[keys[0]] not in allowed:
            return False
    return True
