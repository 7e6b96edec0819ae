"""Finds the keys that a type would drop. A worker ignores them, but a caller has mistyped one."""

from collections.abc import Iterator
from typing import Any

from milvaion_worker.jobs.data.places import Place, parts_of
from milvaion_worker.options.fields import did_you_mean

LONGEST_QUOTED_KEY = 50


def unknown_fields(value: Any, place: Place) -> Iterator[str]:
    """A sentence for each key that would be dropped. Case is ignored, as in the worker."""
    if not (isinstance(value, dict | list) and place.is_typed):
        return
    place = place.selected_by(value)
    for key, item in parts_of(value):
        names = [key] if isinstance(key, int) or key in place.names else None
        if names := names or place.names_in_any_case(key):
            yield from unknown_fields(item, place.at(names[0]))
        elif not place.names or place.takes_other_keys:
            yield from unknown_fields(item, place.at(key))
        elif key in place.output_names:
            if name := place.output_names[key]:  # Otherwise it is a computed field.
                yield (
                    f"The model writes {key!r} at `{place.path}`, and reads only {name!r}. "
                    "Give that field one alias= for both."
                )
        else:
            hint = did_you_mean(key[:LONGEST_QUOTED_KEY], place.names)
            yield f"There is no field {key[:LONGEST_QUOTED_KEY]!r} at `{place.path}`.{hint}"
