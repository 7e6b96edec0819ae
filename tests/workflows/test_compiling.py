"""A compiled workflow does what was declared, on an engine with all of the server's traps."""

import itertools
import random
import uuid
from collections import Counter

import pytest

from milvaion_worker import JobRef, Jobs, Status
from milvaion_worker.jobs.workflows.compiler import compile_workflow, digest_of
from milvaion_worker.jobs.workflows.exact_json import read_exactly, write_exactly
from milvaion_worker.jobs.workflows.inputs import Task, spread_input
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.messages import Registration
from tests.support.rest import workflow_engine as engine
from tests.workflows import shop
from tests.workflows.random_workflows import as_returned, declared, meaning, random_case, reads

SEEDS = range(400)


def inputs_for(case, steps):
    tasks = (Task(s["id"], s["nodeConfigJson"], s["jobDataOverride"]) for s in steps if s["jobId"])
    return spread_input(write_exactly(case.input), tasks)


class OnModel:
    def __init__(self, case, graph, *, is_may):
        ids = {node.name: str(uuid.uuid4()) for node in graph.nodes}
        fields = graph.fields(ids, dict.fromkeys(graph.tasks.values(), "the-job"))
        fields |= engine.saved_graph(fields, None, ids.values())
        self._sent, self._clock = [], itertools.count(step=5)
        self.run = engine.WorkflowRun(
            fields,
            inputs_for(case, fields["steps"]),
            is_may=is_may,
            send=lambda task, data: self._sent.append((int(task["stepName"]), data)),
        )
        self._tasks = {int(task["stepName"]): task for task in self.run.tasks.values()}

    def newly_sent(self):
        self.run.make_pass(next(self._clock))
        sent, self._sent = self._sent, []
        return sent

    def end(self, number, result):
        status = engine.FAILED if result is None else engine.COMPLETED
        self._tasks[number].update(status=status, outputData=result)

    def outcome(self):
        return self.run.status, {number: task["status"] for number, task in self._tasks.items()}


class OnLocalScheduler:
    def __init__(self, case, graph):
        self._scheduler, self._sent = EmbeddedScheduler(), []
        self._scheduler.on_dispatch = self._sent.append
        self._scheduler.attach(Registration("shop", {}, [graph]))
        workflow = self._scheduler.workflows.named(graph.name)
        self.run = self._scheduler.engine.start(
            workflow, inputs_for(case, workflow.steps), "", None
        )

    def newly_sent(self):
        sent, self._sent[:] = list(self._sent), []
        return [(int(occurrence.step_name), occurrence.job_data) for occurrence in sent]

    def end(self, number, result):
        occurrence = self.run.tasks[str(number)].occurrence
        occurrence.result = result
        self._scheduler.store.end(occurrence, Status.FAILED if result is None else Status.COMPLETED)

    def outcome(self):
        return self.run.status, {int(name): step.status for name, step in self.run.tasks.items()}


ENGINES = {
    "May": lambda case, graph: OnModel(case, graph, is_may=True),
    "November": lambda case, graph: OnModel(case, graph, is_may=False),
    "local": OnLocalScheduler,
}


def check(case, running, roll):
    """Ends the steps in a random order, and returns their statuses."""
    expected, needs = meaning(case), []
    for step in case.steps:
        direct = reads(step) | set(step.after)
        needs.append(direct.union(*(needs[other] for other in direct)))
    under_way, ended, failed = [], set(), None

    for _ in range(200):
        for number, data in running.newly_sent():
            assert failed is None, f"{number} began after {failed} had failed"
            assert number in expected.keys() - ended - set(under_way), f"{number} was not to run"
            assert needs[number] & expected.keys() <= ended, f"{number} began too early"
            assert repr(_sorted(read_exactly(data))) == repr(_sorted(expected[number]))
            under_way.append(number)
        if running.outcome()[0] not in (engine.PENDING, engine.RUNNING):
            break
        if under_way and failed is None and roll.random() < 0.6:
            ended.add(number := under_way.pop(roll.randrange(len(under_way))))
            step = case.steps[number]
            failed = number if step.fails else None
            running.end(number, None if step.fails else write_exactly(as_returned(step)))

    status, steps = running.outcome()
    if failed is None:
        assert status in (engine.COMPLETED, engine.PARTIALLY_COMPLETED), "It hangs"
        assert ended == expected.keys()
        assert {steps[number] for number in steps.keys() - ended} <= {engine.SKIPPED}
    else:
        assert status == steps[failed] == engine.FAILED
        assert {steps[n] for n in steps.keys() - ended} <= {engine.SKIPPED, engine.CANCELLED}
    return steps.values()


def _sorted(value):
    """Its `repr` tells 0 from False, and 19.90 from 19.9."""
    return {k: _sorted(value[k]) for k in sorted(value)} if isinstance(value, dict) else value


@pytest.mark.parametrize("seeds", [SEEDS, pytest.param(range(400, 10_000), marks=pytest.mark.slow)])
def test_exactly_the_declared_steps_run_in_order_and_with_their_data(seeds):
    seen = Counter()
    for seed in seeds:
        graph = compile_workflow(declared(case := random_case(seed)))
        for name, make_engine in ENGINES.items():
            try:
                seen.update(check(case, make_engine(case, graph), random.Random(seed)))
            except AssertionError as error:
                error.add_note(f"With the seed {seed}, on the {name} engine.")
                raise

    assert min(seen[engine.COMPLETED], seen[engine.SKIPPED]) > len(seeds)
    assert min(seen[engine.FAILED], seen[engine.CANCELLED]) > 10


def test_no_two_nodes_overlap_and_each_is_below_its_parents():
    for seed in SEEDS[:100]:
        graph = compile_workflow(declared(random_case(seed)))

        for (x, y), (other_x, other_y) in itertools.combinations(graph.positions.values(), 2):
            assert y != other_y or abs(x - other_x) >= 300
        for node in graph.nodes:
            assert all(graph.positions[p][1] < graph.positions[node.name][1] for p in node.parents)


def test_a_join_is_drawn_between_its_branches_with_no_edge_that_others_imply():
    workflow = Jobs().workflow("diamond", timeout=60)
    top = workflow.step("TopJob")
    sides = [workflow.step(name, after=top) for name in ("LeftJob", "RightJob")]
    workflow.step("JoinJob", {"a": top["a"]}, after=sides)

    graph = compile_workflow(workflow)

    assert list(graph.positions.values()) == [(160, 0), (0, 180), (320, 180), (160, 360)]
    assert graph.nodes[-1].parents == ("LeftJob", "RightJob")


def test_a_condition_has_each_step_that_it_names_as_a_parent(worker):
    """No recording shows that the server can test any other step."""
    invoice = shop.declare_invoice(worker)
    price, _, send = invoice._steps.values()
    invoice.step("LastJob", after=send, when=price["cents"] > 1)

    assert compile_workflow(invoice).nodes[-2].parents == ("PriceJob", "SendJob")


def test_the_digest_of_a_graph_is_the_same_in_every_release(worker):
    assert compile_workflow(shop.declare_invoice(worker)).digest == "a2d19c021203"


def test_the_digest_that_triggers_use_follows_a_step_that_is_added_later(worker):
    before = digest_of(invoice := shop.declare_invoice(worker))

    invoice.step("LastJob")

    assert before != digest_of(invoice) == compile_workflow(invoice).digest


def test_the_digest_follows_what_a_run_does_and_not_how_it_was_written():
    def digest(job="AJob", data=None, timeout=60, cron=None, **options):
        workflow = Jobs().workflow("flow", timeout=timeout, cron=cron)
        workflow.step(job, data or {"a": 1, "tags": {"x", "y", "z"}}, name="step", **options)
        return compile_workflow(workflow).digest

    same = [digest(), digest("ajob", {"tags": ["x", "y", "z"], "a": 1}, "1m")]
    others = [
        digest(JobRef("AJob", worker_id="billing")),
        digest("BJob"),
        digest(data={"a": 2}),
        digest(timeout=61),
        digest(cron="@daily"),
        digest(delay=1),
    ]

    assert same[0] == same[1]
    assert len({same[0], *others}) == len(others) + 1
