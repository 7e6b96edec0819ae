"""From a declared workflow to a graph on which Milvaion's engine does what was declared.

The engine does not spread a skip, ORs the ports that lead to a task, skips a task without waiting
for its other parents, and takes most tests that it cannot make for true. So each step that can be
skipped gets a condition of its own. The condition has all the step's parents and says when to skip,
and the step follows its `false` port.
"""

import json
from collections.abc import Collection, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import NODEFAULT

from milvaion_worker.jobs.workflows.fields import Field
from milvaion_worker.jobs.workflows.graph import Clause, FieldMapping, Graph, JobName, Node
from milvaion_worker.jobs.workflows.inputs import Copy, InputPlan, Key
from milvaion_worker.jobs.workflows.layout import positions_of
from milvaion_worker.jobs.workflows.shapes import Member
from milvaion_worker.jobs.workflows.workflow import StepPlan, Workflow

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_digests: WeakKeyDictionary[Workflow[Any], dict[int, str]] = WeakKeyDictionary()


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


def digest_of(workflow: Workflow[Any]) -> str:
    """Cached, since each trigger needs the digest, and it changes only when a step is added."""
    by_step_count = _digests.setdefault(workflow, {})
    if (count := len(workflow._steps)) not in by_step_count:
        by_step_count[count] = compile_workflow(workflow).digest
    return by_step_count[count]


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
    """Only the first task gets `whole_input`, since its plan lists the input's fields."""
    bindings = plan.data.bindings
    inputs = InputPlan(
        [
            Copy([_key(*part) for part in field._path], list(path))
            for path, field in bindings.items()
            if field._step is None
        ]
    )
    if whole_input is not None:
        choices = whole_input._root.choices
        inputs.takes_input = True
        if not any(choice.rest or choice.kind == "any" for choice in choices):
            inputs.fields = sorted(
                {
                    key
                    for c in choices
                    for name, m in c.members.items()
                    for key in (name, *m.aliases)
                }
            )
    return Node(
        name=name,
        parents=parents,
        job=JobName(plan.target.worker_id, plan.target.name),
        delay=plan.delay,
        constants=plan.data.constants,
        nulls=plan.nulls,
        mappings=tuple(
            FieldMapping(_source(field), _path(field), ".".join(path))
            for path, field in bindings.items()
            if field._step is not None
        ),
        inputs=inputs,
    )


def _key(name: str, member: Member) -> Key:
    """A default that cannot be sent, such as infinity, is left to the job that gets the field."""
    key = Key(name, is_optional=member.may_be_absent, aliases=list(member.aliases))
    if member.default is NODEFAULT:
        return key
    if _is_json(member.default) and (member.default is not None or member.shape.may_be_null):
        key.default = member.default
    else:
        key.is_optional = True
    return key


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


def _source(field: Field) -> str:
    assert field._step is not None
    return field._step._name


def _path(field: Field) -> str:
    return ".".join(field._keys)
