"""Match keys to a type's fields exactly, and then in any case, as .NET's workers do.

Only case is ignored, so `ComplexProp` is `complexProp` and not `complex_prop`.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any, Self

from milvaion_worker.jobs.data.places import Place, fold, parts_of

_CONTAINERS = (dict, list)
_Spellings = dict[str, str]
"""Keys as they were sent, with the names that they stand for."""


class AmbiguousKey(Exception):
    """Names fields, and never a key as it was sent."""


class MatchedData:
    """The data in the spellings that its readers need. Exact data is never copied."""

    def __init__(self, data: Any, root: Place) -> None:
        self._data = data
        containers = [data] if isinstance(data, _CONTAINERS) else []
        self._misspelt = dict(_misspelt_objects(containers, root))

    def for_schema(self, schema_names: Collection[str]) -> Any:
        """With each matched key as the schema spells it, so that none escapes the rules."""

        @functools.cache
        def spell(_place: Place, key: str, name: str) -> list[str]:
            return [other for other in schema_names if fold(other) == fold(key)] or [name]

        return self._respelt(spell)

    def for_type(self, run_validators: Callable[[Any], object]) -> Any:
        """With each key as its type spells it, unless a validator asks for it as it was sent.

        Such a validator converts the value itself. Only a trial run shows which keys it asks for.
        """
        if not self._misspelt:  # Most jobs' data is exact, and need not pay for the set-up below.
            return self._data
        watched: dict[tuple[Place, str], _WatchedKey] = {}

        def watch(place: Place, key: str, name: str) -> list[str]:
            if not _has_validator(place):
                return [name]
            return [watched.setdefault((place, key), _WatchedKey(key))]

        if any(_has_validator(place) for _, place in self._misspelt.values()):
            with suppress(Exception):  # The real run decides whether the data fits.
                run_validators(self._respelt(watch))
        asked_for = {at for at, key in watched.items() if key.was_asked_for}
        return self._respelt(lambda place, key, name: [key if (place, key) in asked_for else name])

    def _respelt(self, spell: Callable[[Place, str, str], list[str]]) -> Any:
        """`spell` gets a key with its field's name, and returns the keys that replace it."""

        def copy(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(copy, value))
            if not isinstance(value, dict):
                return value
            spellings, place = self._misspelt.get(id(value), ({}, None))
            members: dict[str, Any] = {}
            for key, item in value.items():
                keys = spell(place, key, spellings[key]) if place and key in spellings else [key]
                members |= dict.fromkeys(keys, copy(item))
            return members

        return copy(self._data) if self._misspelt else self._data


class _WatchedKey(str):
    """A key that notes when it is looked up: a dict, or a copy of it, then calls `__eq__`."""

    was_asked_for = False
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        is_equal = super().__eq__(other)
        self.was_asked_for |= is_equal is True
        return is_equal

    def __deepcopy__(self, _memo: object) -> Self:
        return self


def _has_validator(place: Place) -> bool:
    return "validator" in place.kinds


def _misspelt_objects(
    containers: list[Any], shared: Place
) -> Iterator[tuple[int, tuple[_Spellings, Place]]]:
    """The id of each object with keys to respell, in or below `containers`.

    All containers at one place are checked together, so that a long list costs little.
    """
    for place, group in shared.group_by_tag(containers).items():
        if not place.is_typed:
            continue
        objects = [value for value in group if isinstance(value, dict)]
        spellings: _Spellings = {}
        # In a union with a dict, the keys may be data.
        if place.names and "dict" not in place.kinds:
            for keys in dict.fromkeys(map(tuple, objects)):
                spellings |= _spellings_of(keys, place)
        if spellings:
            yield from ((id(value), (spellings, place)) for value in objects)

        for inner, items in _containers_in(group, place, spellings).items():
            yield from _misspelt_objects(items, inner)


def _containers_in(group: list[Any], place: Place, spellings: _Spellings) -> dict[Place, list[Any]]:
    found: dict[Place, list[Any]] = defaultdict(list)
    for value in group:
        if isinstance(value, list) and not place.position_count:
            found[place.at(0)] += [item for item in value if isinstance(item, _CONTAINERS)]
            continue
        for key, item in parts_of(value):
            if isinstance(item, _CONTAINERS):
                found[place.at(spellings.get(key, key))].append(item)
    return found


def _spellings_of(keys: tuple[str, ...], place: Place) -> _Spellings:
    spellings = {}
    keys_by_field: dict[str, str] = {}
    for key in keys:
        names = [key] if key in place.names else place.names_in_any_case(key)
        if not names:
            continue
        field, *others = sorted({place.names[name] for name in names})
        if others:
            raise AmbiguousKey(
                f"One key could be the field `{field}` or `{others[0]}` - at `{place.path}`"
            )
        if _compete(key, keys_by_field.setdefault(field, key), place):
            raise AmbiguousKey(f"Two keys could be the field `{field}` - at `{place.path}`")
        if key not in names:
            spellings[key] = names[0]
    return spellings


def _compete(key: str, other: str, place: Place) -> bool:
    """Two exact aliases of a field do not compete, since the model gives their order."""
    are_aliases = key in place.names and other in place.names
    return key != other and not are_aliases
