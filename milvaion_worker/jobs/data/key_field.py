"""Finds one field's value in a job's JSON, without running any of the app's types."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.decoding import UnfitData
from milvaion_worker.jobs.data.places import Place, fold
from milvaion_worker.options.fields import did_you_mean
from milvaion_worker.protocol.incoming import read_data

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class KeyField:
    def __init__(self, path: str, root: Callable[[], Place]) -> None:
        """`path` has names as the type has them in Python or in JSON, separated by dots."""
        self.path = path
        self._root = root

    @cached_property
    def spellings(self) -> list[list[str]]:
        """The JSON keys for each name of the path. Raises `ConfigurationError`.

        It is not read at registration, since a model may name types that are defined later.
        """
        place, spellings = self._root(), []
        for name in self.path.split("."):
            keys = _keys_for(name, place)
            if not keys and place.is_typed and not place.takes_other_keys:
                hint = did_you_mean(name, place.names)
                raise ConfigurationError(f"its data has no field {name!r} at `{place.path}`.{hint}")
            spellings.append(keys or [name])
            place = place.at(spellings[-1][0])
        if place.is_typed and any(choice.is_container() for choice in place.choices):
            raise ConfigurationError(f"`{place.path}` is an object or a list. Name a field in it.")
        return spellings

    def value_in(self, raw_data: str | None) -> str:
        """A text that is the same for equal values, such as 7, 7.0 and "7". Raises `UnfitData`."""
        try:
            value = read_data(raw_data)
        except ValueError:
            raise self._unfit("cannot be read, since the data is not valid JSON") from None
        for keys in self.spellings:
            value = self._pick(value if isinstance(value, dict) else {}, keys)
        if isinstance(value, dict | list):
            raise self._unfit("holds an object or a list")
        if isinstance(value, str):
            return value.lower() if _UUID.fullmatch(value) else value
        return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)

    def _pick(self, members: dict[str, Any], keys: list[str]) -> Any:
        """Like the handler's decoding, this takes a key in another case if no key is exact."""
        if exact := [key for key in keys if key in members]:
            return members[exact[0]]
        folded = set(map(fold, keys))
        found = [value for key, value in members.items() if fold(key) in folded]
        if len(found) != 1:
            raise self._unfit("is there twice, in different cases" if found else "is missing")
        return found[0]

    def _unfit(self, problem: str) -> UnfitData:
        return UnfitData(f"The field `{self.path}`, which is the key of a limit, {problem}.")


def _keys_for(name: str, place: Place) -> list[str]:
    in_json = [choice.json_names().get(name, name) for choice in place.choices]
    fields = {place.names[key] for key in in_json if key in place.names}
    return [key for key, field in place.names.items() if field in fields]
