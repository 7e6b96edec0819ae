"""Spell what a Pydantic model has written as that model reads it. The two can differ."""

from typing import Any

from milvaion_worker.jobs.data.places import Place


def as_input(value: Any, place: Place) -> Any:
    """With each serialization alias replaced, and without computed fields."""
    if not (isinstance(value, dict | list) and place.is_typed):
        return value
    place = place.selected_by(value)
    if isinstance(value, list):
        return [as_input(item, place.at(index)) for index, item in enumerate(value)]
    names = ((place.output_names.get(key, key), item) for key, item in value.items())
    return {name: as_input(item, place.at(name)) for name, item in names if name is not None}
