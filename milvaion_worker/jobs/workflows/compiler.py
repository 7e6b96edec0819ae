"""From a declared workflow to a graph on which Milvaion's engine does what was declared.

The engine does not spread a skip, ORs the ports that lead to a task, skips a task without waiting
for its other parents, and takes most tests that it cannot make for true. So each step that can be
skipped gets a condition of its own. That has all the step's parents and says when to skip, and the
step hangs on its `false` port.
"""

import copy
import functools
import operator
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from msgspec import NODEFAULT, UNSET

from milvaion_worker.jobs.workflows.fields import Field
from milvaion_worker.jobs.workflows.graph import Clause, FieldMapping, Graph, JobName, Node
from milvaion_worker.jobs.workflows.inputs import Copy, InputPlan, Key
from milvaion_worker.jobs.workflows.layout import positions_of
from milvaion_worker.jobs.workflows.workflow import StepPlan, Workflow

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


def compile_workflow(workflow: Workflow[Any]) -> Graph:
    nodes: list[Node] = []
    skippable: set[str] = set()
    ancestors: dict[str, set[str]] = {}
    for name, step in workflow._steps.items():
        plan = step._plan
        needed = tuple(dict.fromkeys(plan.reads + plan.after))
        implied = {each for parent in needed for each in ancestors[parent]}
        ancestors[name] = implied.union(needed)
        skip_if = tuple(_reasons_to_skip(plan, skippable))
        # An edge that others imply only clutters the drawing, unless the condition names its step.
        implied -= {clause.step for group in skip_if for clause in group}
        parents = tuple(parent for parent in needed if parent not in implied)
        if skip_if:
            skippable.add(name)
            nodes.append(Node(name=f"skip: {name}", parents=parents, skip_if=skip_if))
            parents = (nodes[-1].name,)
        nodes.append(_task(name, plan, parents, None if nodes else workflow._input))
    return Graph(
        name=workflow.name,
        timeout=workflow._timeout,
        cron=workflow._cron,
        nodes=tuple(nodes),
        positions=positions_of({node.name: node.parents for node in nodes}),
    )


def _reasons_to_skip(plan: StepPlan, skippable: Collection[str]) -> Iterator[tuple[Clause, ...]]:
    for name in plan.reads:
        if name in skippable:
            yield (Clause(name, "@status != Completed"),)
    # Each opposite but `==` is true of a null, so a null field passes no comparison but `!=`.
    for group in plan.when._groups if plan.when is not None else ():
        yield tuple(
            Clause(_source(c.field), f"$.{_path(c.field)} {_OPPOSITES[c.operator]} {c.literal}")
            for c in group
        )


def _task(name: str, plan: StepPlan, parents: tuple[str, ...], whole_input: Field | None) -> Node:
    """`whole_input` is given to the first task, which describes it."""
    bindings = plan.data.bindings
    inputs = InputPlan(
        [Copy(_keys(field), list(path)) for path, field in bindings.items() if field._step is None]
    )
    if whole_input is not None:
        choices = whole_input._root.choices
        inputs.takes_input = True
        if not any(choice.rest or choice.kind == "any" for choice in choices):
            inputs.fields = sorted({key for choice in choices for key in choice.members})
    return Node(
        name=name,
        parents=parents,
        job=JobName(plan.target.worker_id, plan.target.name),
        delay=plan.delay,
        constants=_with_nulls(plan),
        mappings=tuple(
            FieldMapping(_source(field), _path(field), ".".join(path))
            for path, field in bindings.items()
            if field._step is not None
        ),
        inputs=inputs,
    )


def _with_nulls(plan: StepPlan) -> Mapping[str, Any]:
    """Milvaion maps no null. It leaves the target as it was, so the null has to be there first."""
    constants = copy.deepcopy(plan.data.constants)
    for *parents, last in plan.nulls:
        functools.reduce(operator.getitem, parents, constants)[last] = None
    return constants


def _keys(field: Field) -> list[Key]:
    return [
        Key(name, UNSET if member.default is NODEFAULT else member.default, member.may_be_absent)
        for name, member in field._path
    ]


def _source(field: Field) -> str:
    assert field._step is not None
    return field._step._name


def _path(field: Field) -> str:
    return ".".join(field._keys)
