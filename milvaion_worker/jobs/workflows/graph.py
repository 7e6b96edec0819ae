"""A workflow as Milvaion stores it, but with names in place of the ids that a server gives out."""

import copy
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec

from milvaion_worker.jobs.workflows.exact_json import read_exactly
from milvaion_worker.jobs.workflows.inputs import InputPlan, put_at
from milvaion_worker.protocol.workflows import NodeType

Fields = dict[str, Any]

_STOP_ON_FIRST_FAILURE = 0


class JobName(NamedTuple):
    worker_id: str | None
    """`None` for the worker that declares the workflow."""
    name: str


class Clause(NamedTuple):
    step: str
    test: str
    """Such as `$.cents <= 100` or `@status != Completed`."""


class FieldMapping(NamedTuple):
    step: str
    source: str
    target: str


@dataclass(frozen=True, kw_only=True)
class Node:
    """A task, or else the condition in front of one."""

    name: str
    parents: tuple[str, ...]
    job: JobName | None = None
    delay: int = 0
    constants: Mapping[str, Any] = field(default_factory=dict, repr=False)
    nulls: Sequence[tuple[str, ...]] = ()
    """The targets of mappings that may be null."""
    mappings: tuple[FieldMapping, ...] = ()
    inputs: InputPlan | None = None
    skip_if: tuple[tuple[Clause, ...], ...] = ()
    """A condition is true if all clauses of one group are. Its task runs if it is false."""

    @property
    def override(self) -> dict[str, Any]:
        """Milvaion maps no null. It leaves the target as it was, so the null goes there first."""
        data = copy.deepcopy(dict(self.constants))
        for path in self.nulls:
            put_at(path, None, data)
        return data


@dataclass(frozen=True, kw_only=True)
class Graph:
    name: str
    timeout: int
    cron: str | None
    nodes: tuple[Node, ...]
    """Parents come first, since Milvaion never resolves a condition that is listed too early."""
    positions: Mapping[str, tuple[int, int]]

    @property
    def tasks(self) -> dict[str, JobName]:
        return {node.name: node.job for node in self.nodes if node.job}

    @property
    def digest(self) -> str:
        """The same in every release and process. It omits `nulls`, which a caller may not know."""
        declared = replace(self, nodes=tuple(replace(node, nulls=()) for node in self.nodes))
        step_ids = {node.name: node.name for node in self.nodes}
        job_ids = {job: f"{job.worker_id or ''}/{job.name.lower()}" for job in self.tasks.values()}
        text = json.dumps(
            [self.cron, meaning_of(declared.fields(step_ids, job_ids))], sort_keys=True, default=str
        )
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def fields(self, step_ids: Mapping[str, str], job_ids: Mapping[JobName, str]) -> Fields:
        """For the request that saves the workflow. The worker retries a step, with its backoff."""
        return {
            "failureStrategy": _STOP_ON_FIRST_FAILURE,
            "maxStepRetries": 0,
            "timeoutSeconds": self.timeout,
            "steps": [self._step(n, node, step_ids, job_ids) for n, node in enumerate(self.nodes)],
            "edges": list(self._edges(step_ids)),
        }

    def _step(
        self, order: int, node: Node, ids: Mapping[str, str], job_ids: Mapping[JobName, str]
    ) -> Fields:
        expression = " || ".join(
            " && ".join(f"{ids[step]}:{test}" for step, test in group) for group in node.skip_if
        )
        config = msgspec.to_builtins(node.inputs) if node.job else {"expression": expression}
        x, y = self.positions[node.name]
        return {
            "tempId": ids[node.name],
            "nodeType": NodeType.TASK if node.job else NodeType.CONDITION,
            "stepName": node.name,
            "order": order,
            "jobId": job_ids[node.job] if node.job else None,
            "delaySeconds": node.delay,
            "jobDataOverride": _json(node.override),
            "dataMappings": _json(dict(_mappings(node, ids))),
            "nodeConfigJson": _json(config),
            "positionX": x,
            "positionY": y,
        }

    def _edges(self, ids: Mapping[str, str]) -> Iterator[Fields]:
        tasks = self.tasks
        for node in self.nodes:
            for parent in node.parents:
                yield {
                    "sourceTempId": ids[parent],
                    "targetTempId": ids[node.name],
                    "sourcePort": None if parent in tasks else "false",
                }


def meaning_of(fields: Fields) -> Any:
    """What decides a run, so that two workflows compare equal however the server has spelt them."""
    steps = {
        step["stepName"]: [
            step["nodeType"],
            step["jobId"],
            step["delaySeconds"] or 0,
            *(_parsed(step[key]) for key in ("jobDataOverride", "dataMappings", "nodeConfigJson")),
        ]
        for step in fields["steps"]
    }
    edges = [(e["sourceTempId"], e["targetTempId"], e["sourcePort"] or "") for e in fields["edges"]]
    settings = [fields[key] for key in ("failureStrategy", "maxStepRetries", "timeoutSeconds")]
    return [settings, steps, sorted(edges)]


def _mappings(node: Node, ids: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Sources are the keys of one object, so each further use of a field gets another `$.`."""
    uses: Counter[tuple[str, str]] = Counter()
    for step, source, target in node.mappings:
        yield f"{ids[step]}:{'$.' * uses[step, source]}{source}", target
        uses[step, source] += 1


def _json(value: Any) -> str | None:
    return json.dumps(value, ensure_ascii=False) if value else None


def _parsed(text: str | None) -> Any:
    try:
        return read_exactly(text or "{}")  # As jsonb, 6e23 reads back as an integer.
    except ValueError:
        return text
