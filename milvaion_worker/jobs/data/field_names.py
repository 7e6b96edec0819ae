"""Match keys to a type's fields exactly, and then in any case, as .NET's workers do.

Only case is ignored, so `ComplexProp` is `complexProp` and not `complex_prop`.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from milvaion_worker.jobs.data.places import Place, fold, parts_of

_CONTAINERS = (dict, list)
_Spellings = dict[str, str]
"""Keys as they were sent, with the names that they stand for."""


class AmbiguousKey(Exception):
    """Names fields, and never a key as it was sent."""


def match_field_names(data: Any, root: Place) -> Any:
    """`data` itself if its keys are exact, and otherwise a copy in which they are."""
    misspelt = dict(_misspelt_objects([data], root)) if isinstance(data, _CONTAINERS) else {}

    def copy(value: Any) -> Any:
        if isinstance(value, dict):
            spellings = misspelt.get(id(value), {})
            return {spellings.get(key, key): copy(item) for key, item in value.items()}
        return list(map(copy, value)) if isinstance(value, list) else value

    return copy(data) if misspelt else data


def _misspelt_objects(containers: list[Any], shared: Place) -> Iterator[tuple[int, _Spellings]]:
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
            yield from ((id(value), spellings) for value in objects)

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
    are_aliases = key in place.names and other in place.names and fold(key) != fold(other)
    return key != other and not are_aliases
