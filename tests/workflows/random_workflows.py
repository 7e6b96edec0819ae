"""Random workflows with random results, and what each means, worked out without the package."""

import functools
import operator
import random
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from milvaion_worker import JobRef, Jobs

OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NUMBERS = [-10, -1, 0, 1, 9, 10, 2**53 - 1]
_TEXTS = ["gold", "GOLD", "", "O'Brien", 'a "b" c', "(x)", "a:b", "x>y", "Çay", "null"]
_COMPARED = {
    ("count",): _NUMBERS,
    ("rank",): _NUMBERS,
    ("tax", "rate"): _NUMBERS,
    ("ok",): [True, False],
    ("tier",): _TEXTS,
}
_PATHS = [*_COMPARED, ("tax",), ("price",), ("lines",)]


@dataclass
class Tax:
    rate: int


@dataclass
class Record:
    count: int
    ok: bool
    price: float
    tier: str | None
    tax: Tax | None
    lines: list[int | None]
    rank: int | None = None


class Read(NamedTuple):
    step: int | None
    """`None` for the input."""
    path: tuple[str, ...]


class Test(NamedTuple):
    read: Read
    sign: str
    constant: object


class Join(NamedTuple):
    join: object
    left: object
    right: object


@dataclass
class Step:
    data: dict | Read
    after: list[int]
    when: Test | Join | None
    delay: int
    result: dict
    fails: bool
    is_pascal_case: bool


@dataclass
class Case:
    input: dict
    steps: list[Step] = field(default_factory=list)


def random_case(seed):
    roll = random.Random(seed)
    case = Case(_record(roll))
    for number in range(roll.randint(1, 9)):
        step = Step(
            data=_data(roll, number, 2),
            after=roll.sample(range(number), min(number, roll.choice([0, 0, 1, 2]))),
            when=_condition(roll, number, 3) if number and roll.random() < 0.45 else None,
            delay=roll.choice([0, 0, 0, 7]),
            result=_record(roll),
            fails=roll.random() < 0.03,
            is_pascal_case=roll.random() < 0.2,
        )
        case.steps.append(step)
    return case


def declared(case):
    """Each step is called by its number."""
    workflow, steps = Jobs().workflow("random", input=Record, timeout="1h"), []

    def build(part):
        match part:
            case Read(step, path):
                source = workflow.input if step is None else steps[step]
                return functools.reduce(operator.getitem, path, source)
            case Test(read, sign, constant):
                return OPERATORS[sign](build(read), constant)
            case Join(join, left, right):
                return join(build(left), build(right))
            case dict():
                return {key: build(value) for key, value in part.items()}
        return part

    for number, step in enumerate(case.steps):
        after = [steps[other] for other in step.after]
        job, options = JobRef("AnyJob", result=Record), {"name": str(number), "delay": step.delay}
        steps.append(
            workflow.step(job, build(step.data), after=after, when=build(step.when), **options)
        )
    return workflow


def meaning(case):
    """The data of each step that runs if none fails, by its number."""
    running = {}

    def value(part):
        match part:
            case Read(step, path):
                found = case.input if step is None else case.steps[step].result
                for key in path:
                    found = found and found[key]
                return found
            case dict():
                return {key: value(item) for key, item in part.items()}
        return part

    def holds(when):
        if isinstance(when, Join):
            return when.join(holds(when.left), holds(when.right))
        if (found := value(when.read)) is None:
            return when.sign == "!="
        if isinstance(found, str):
            return OPERATORS[when.sign](found.lower(), when.constant.lower())
        return OPERATORS[when.sign](found, when.constant)

    for number, step in enumerate(case.steps):
        if reads(step) <= running.keys() and (step.when is None or holds(step.when)):
            running[number] = value(step.data)
    return running


def reads(step):
    def within(part):
        if isinstance(part, Read):
            return {part.step} - {None}
        parts = part.values() if isinstance(part, dict) else part if isinstance(part, tuple) else ()
        return set().union(*map(within, parts))

    return within((step.data, step.when))


def as_returned(step):
    """A .NET job spells its keys in another case."""
    return {key.title() if step.is_pascal_case else key: v for key, v in step.result.items()}


def _record(roll):
    return {
        "count": roll.choice([*_NUMBERS, 2**70]),
        "ok": roll.random() < 0.5,
        "price": Decimal(roll.choice(["19.90", "0.1000000000000000000001"])),
        "tier": roll.choice([*_TEXTS, None]),
        "tax": roll.choice([None, {"rate": roll.choice(_NUMBERS)}]),
        "lines": roll.choice([[], [1, None]]),
        "rank": roll.choice([*_NUMBERS, None, None]),
    }


def _data(roll, earlier, depth):
    source = roll.choice([None, *range(earlier)])
    if roll.random() < 0.15:
        return Read(source, ())
    data = {}
    for key in roll.sample("abcdef", roll.randint(0, 4)):
        source = source if roll.random() < 0.7 else roll.choice([None, *range(earlier)])
        match roll.randrange(4):
            case 0:
                data[key] = roll.choice([None, 0, "", False, [1], "text"])
            case 1 if depth:
                data[key] = _data(roll, earlier, depth - 1)
            case _:
                data[key] = Read(source, roll.choice(_PATHS))
    return data


def _condition(roll, earlier, depth):
    if depth and roll.random() < 0.4:
        sides = (_condition(roll, earlier, depth - 1) for _ in range(2))
        return Join(roll.choice([operator.and_, operator.or_]), *sides)
    path, constants = roll.choice(list(_COMPARED.items()))
    signs = list(OPERATORS) if constants is _NUMBERS else ["==", "!="]
    signs = [sign for sign in signs if sign != "!=" or len(path) == 1]
    return Test(Read(roll.randrange(earlier), path), roll.choice(signs), roll.choice(constants))
