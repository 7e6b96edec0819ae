"""Dataclass fields that know their kind and their environment variable."""

import dataclasses
import difflib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, ClassVar

from milvaion_worker.errors import ConfigurationError, InvalidRequestError
from milvaion_worker.options.kinds import Kind

_COMMENT = re.compile(r"\s#")


def option(kind: Kind, *variables: str, **default: Any) -> Any:
    """Declare an option. Pass `variables` only if they do not follow from the option's name."""
    return dataclasses.field(metadata={"kind": kind, "variables": variables}, **default)


@dataclasses.dataclass(frozen=True)
class OptionInfo:
    name: str
    kind: Kind
    variables: tuple[str, ...]

    def variable_in_use(self) -> str | None:
        return next(filter(variable_text, self.variables), None)


@dataclasses.dataclass(frozen=True, repr=False)
class Options:
    """Checks every field on construction, and keeps secrets out of `repr`."""

    _variable_prefix: ClassVar[str] = "MILVAION_"

    def __post_init__(self) -> None:
        for info in self.describe():
            value = checked(info.name, getattr(self, info.name), info.kind)
            object.__setattr__(self, info.name, value)

    def __repr__(self) -> str:
        def show(info: OptionInfo) -> str:
            value = getattr(self, info.name)
            return f"{info.name}={info.kind.mask(value) if info.kind.mask and value else value!r}"

        return f"{type(self).__name__}({', '.join(map(show, self.describe()))})"

    @classmethod
    def describe(cls) -> Iterator[OptionInfo]:
        for field in dataclasses.fields(cls):
            kind = field.metadata["kind"]
            derived = f"{cls._variable_prefix}{field.name.upper()}{kind.variable_suffix}"
            variables = (field.metadata["variables"] or (derived,)) if kind.parse else ()
            yield OptionInfo(field.name, kind, variables)

    @classmethod
    def refuse_unknown(cls, names: Iterable[str]) -> None:
        known = [info.name for info in cls.describe()]
        for name in names:
            if name not in known:
                hint = did_you_mean(name, known) or f" The options are: {', '.join(known)}."
                raise ConfigurationError(f"There is no option {name!r}.{hint}")

    @classmethod
    def _with_variables(cls, overrides: Mapping[str, Any]) -> dict[str, Any]:
        cls.refuse_unknown(overrides)
        values = dict(overrides)
        for info in cls.describe():
            if info.name not in values and (variable := info.variable_in_use()):
                values[info.name] = read_variable(variable, info.kind)
        return values


def checked(name: str, value: Any, kind: Kind, *, from_text: bool = False) -> Any:
    try:
        return kind.check(kind.parse(value) if from_text and kind.parse else value)
    except (ValueError, TypeError):
        pass
    # Raised out here, because the error above may quote a password and must not be chained.
    problem = "is not valid" if kind.mask else f"cannot be {value!r}"
    raise ConfigurationError(f"{name} {problem}. It must be {kind.expected}.")


def checked_argument(name: str, value: Any, kind: Kind) -> Any:
    """As `checked`, for an argument of a client's call."""
    try:
        return checked(name, value, kind)
    except ConfigurationError as error:
        raise InvalidRequestError(str(error)) from None


def variable_text(name: str) -> str:
    """A variable's value, less the spaces, line end and quotes that env files leave on it."""
    text = os.environ.get(name, "").strip()
    return text[1:-1].strip() if _is_quoted(text) else text


def _is_quoted(text: str) -> bool:
    return len(text) >= 2 and text[0] == text[-1] and text[0] in "'\""


def read_variable(name: str, kind: Kind, default: Any = None) -> Any:
    text = variable_text(name)
    # Docker and systemd keep line breaks and comments in the value, and a free-text option would
    # accept them silently. Neither error quotes the value, which may hold a secret.
    if "\r" in text or "\n" in text:
        raise ConfigurationError(f"{name} holds a line break. Put its value on one line.")
    if _COMMENT.search(os.environ.get(name, "")) and not _is_quoted(os.environ[name].strip()):
        raise ConfigurationError(
            f"{name} ends in a # comment. Move the comment to a line of its own."
        )
    return checked(name, text, kind, from_text=True) if text else default


def did_you_mean(word: str, known: Collection[str], cutoff: float = 0.6) -> str:
    """A sentence to append to an error, or nothing."""
    spellings = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), spellings, n=1, cutoff=cutoff)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def hint_among(word: str, known: Collection[str]) -> str:
    """As `did_you_mean`, but it lists all that is known if none of it is near."""
    return did_you_mean(word, known) or f" It has: {', '.join(known) or 'none'}."
