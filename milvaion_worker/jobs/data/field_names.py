"""Match keys to a type's fields exactly, and then in any case, as .NET's workers do.

Only case is ignored, so `ComplexProp` is `complexProp` and not `complex_prop`.
"""

from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

from milvaion_worker.jobs.data.places import Place, parts_of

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

    def respelt(self, *, sparing: Container[str] = ()) -> Any:
        """With each field's key as its type spells it, unless it was sent as one of `sparing`."""
        return self._copy(self._data, sparing, keeps_sent=False) if self._misspelt else self._data

    def for_validators(self) -> Any:
        """With both spellings wherever a validator sees the input, since it may read either.

        `None` if no validator would see a key that is respelt.
        """
        is_seen = any(_has_validator(place) for _, place in self._misspelt.values())
        return self._copy(self._data, (), keeps_sent=True) if is_seen else None

    def _copy(self, value: Any, sparing: Container[str], keeps_sent: bool) -> Any:
        if isinstance(value, list):
            return [self._copy(item, sparing, keeps_sent) for item in value]
        if not isinstance(value, dict):
            return value
        spellings, place = self._misspelt.get(id(value), ({}, None))
        copy = dict(value) if keeps_sent and place and _has_validator(place) else {}
        for key, item in value.items():
            name = key if key in sparing else spellings.get(key, key)
            copy[name] = self._copy(item, sparing, keeps_sent)
        return copy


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
