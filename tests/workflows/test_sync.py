"""How declared workflows reach the server, and leave it."""

import itertools
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from milvaion_worker import JobRef, RefusedError, Status, UnavailableError
from tests.support.rest import LATE, MAY, workflow_endpoints
from tests.support.waiting import DEADLINE
from tests.workflows import shop

ORDER = shop.Order("ada@example.com")
RESULTS = dict.fromkeys(shop.JOBS, '{"to": "ada", "cents": 500}')
WRITES = [f"{method} /workflows/workflow" for method in ("POST", "PUT", "DELETE")]


def nightly(worker, *, cron="@daily", delay=0, name="nightly"):
    shop.add_jobs(worker)
    workflow = worker.workflow(name, timeout="1h", cron=cron)
    workflow.step(shop.review_order, {"cents": 1}, delay=delay)
    return workflow


def names(api):
    return [w["name"].removeprefix("shop/workflow/")[:-13] for w in api.store.workflows.values()]


def crons(api):
    return [workflow["cronExpression"] for workflow in api.store.workflows.values()]


def version_of(api, run):
    return api.store.workflow_runs[run.id].workflow["name"].partition(":")[2][:-13]


def test_a_workflow_is_created_once_with_real_ids_and_positions(api, replica):
    (planned,) = replica().plan()
    assert not api.store.workflows

    assert replica().sync() == [planned]
    api.calls.clear()
    assert replica().plan() == replica().sync() == []

    assert not any(map(api.count, WRITES))
    (stored,) = api.store.workflows.values()
    price, skip, review, _ = stored["steps"]
    assert planned == f"create {stored['name']} (new)"
    assert (stored["isActive"], stored["tags"]) == (True, "managed-by:shop")
    assert (stored["timeoutSeconds"], stored["cronExpression"]) == (1800, None)
    assert json.loads(skip["nodeConfigJson"]) == {"expression": f"{price['id']}:$.cents <= 10000"}
    assert json.loads(review["dataMappings"]) == {f"{price['id']}:cents": "cents"}
    assert [step["positionY"] for step in stored["steps"]] == [0, 180, 360, 540]
    assert api.store.jobs[price["jobId"]]["displayName"] == "shop/dispatch/PriceJob"


def test_a_deploy_neither_waits_for_an_open_run_nor_changes_it(api, replica, client, play):
    (old := replica()).sync()
    under_way = client.trigger(old.workflow, ORDER)
    play()

    replica(limit=100, timeout=60).sync()
    by_name, by_old_object = client.trigger("invoice", ORDER), client.trigger(old.workflow, ORDER)
    play(**RESULTS)

    assert [version_of(api, run) for run in (under_way, by_name, by_old_object)] == [
        "v1",
        "v2",
        "v1",
    ]
    assert under_way.wait(0).steps["ReviewJob"].status is Status.SKIPPED
    assert by_name.wait(0).steps["ReviewJob"].status is Status.COMPLETED
    assert api.store.workflow_runs[under_way.id].workflow["timeoutSeconds"] == 1800


def test_a_rollback_makes_the_old_graph_current_even_while_it_runs(api, replica, client):
    replica().sync()
    client.trigger("invoice", ORDER)
    replica(limit=100).sync()

    replica().sync()

    first, _, third = api.store.workflows.values()
    assert third["name"] == first["name"].replace(":v1-", ":v3-")
    assert version_of(api, client.trigger("invoice", ORDER)) == "v3"


def test_an_operators_pause_survives_a_deploy_and_holds_for_every_version(api, replica, client):
    (old := replica()).sync()
    replica(limit=100).sync()
    list(api.store.workflows.values())[-1].update(isActive=False, version=3)

    assert replica(limit=100).sync() == []
    replica(limit=200).sync()

    assert [w["isActive"] for w in api.store.workflows.values()] == [True, False, False]
    with pytest.raises(RefusedError, match=r"paused: shop/workflow/invoice:v3"):
        client.trigger(old.workflow, ORDER)


@pytest.mark.parametrize("route", ["POST /jobs/job", *WRITES[:2]])
@pytest.mark.parametrize("takes_effect", [False, True])
def test_a_sync_that_breaks_off_is_finished_by_the_next(api, replica, route, takes_effect):
    api.spoil(route, takes_effect=takes_effect, times=3)
    with pytest.raises(UnavailableError):
        replica(nightly).sync()
    api.heal()

    replica(nightly).sync()

    assert (names(api), crons(api)) == (["nightly:v1"], ["0 0 0 * * *"])
    assert replica(nightly).plan() == []


def test_racing_replicas_end_with_the_oldest_copy(api, replica):
    replica().sync()
    api.store.workflows.clear()
    replicas, all_have_looked = [replica(nightly) for _ in range(4)], threading.Barrier(4)
    api.before_each_call = lambda route: route == WRITES[0] and all_have_looked.wait(DEADLINE)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda each: each.sync(), replicas))

    (kept,) = api.store.workflows.values()
    deleted = {call.fields["workflowId"] for call in api.calls if call.route == WRITES[2]}
    assert len(deleted) == 3
    assert kept["id"] < min(deleted)
    assert (kept["isActive"], kept["cronExpression"]) == (True, "0 0 0 * * *")


def during(api, route, action, *, number=1):
    """Has another process act just before this call to the route."""
    calls = itertools.count(1)
    api.before_each_call = lambda called: called == route and next(calls) == number and action()


def test_a_replica_whose_version_another_has_finished_and_run_is_done(api, replica, client):
    during(api, WRITES[1], lambda: (replica().sync(), client.trigger("invoice", ORDER)))

    replica().sync()

    assert names(api) == ["invoice:v1"]


def test_an_older_copy_that_is_still_a_draft_is_left_to_its_replica(api, replica):
    replica().sync()
    (finished,) = api.store.workflows.values()
    older = finished | {"id": str(uuid.UUID(int=1)), "isActive": False, "version": 1}
    api.store.workflows[older["id"]] = older

    assert replica().sync() == []


def test_of_two_graphs_with_one_number_the_loser_tries_again(api, replica, client):
    loser, winner = sorted((replica(limit=n) for n in (1, 2)), key=lambda each: each.plan())
    during(api, WRITES[0], winner.sync)

    with pytest.raises(UnavailableError, match="got in the way"):
        loser.sync()
    loser.sync()

    assert version_of(api, client.trigger("invoice", ORDER)) == "v2"


def test_a_replica_that_missed_its_own_success_leaves_a_later_deploy_alone(api, replica):
    during(api, WRITES[1], lambda: api.spoil("PATCH /workflows", times=3))
    with pytest.raises(UnavailableError):
        (superseded := replica(limit=1)).sync()
    replica(limit=2).sync()

    assert superseded.sync() == []


def test_a_draft_that_was_edited_is_made_anew(api, replica):
    during(
        api,
        "GET /workflows/workflow",
        lambda: next(iter(api.store.workflows.values()))["steps"].pop(),
    )

    with pytest.raises(UnavailableError, match="was edited during its sync"):
        replica().sync()
    replica().sync()

    assert (names(api), replica().plan()) == (["invoice:v1"], [])


def test_numbers_are_compared_as_milvaion_stores_them(replica):
    def declare(worker):
        worker.add_job("PriceJob", lambda ctx, data: None)
        worker.workflow("flow", timeout=60).step("PriceJob", {"n": [6.022e23, 1.5e-7, -0.0]})

    replica(declare).sync()

    assert replica(declare).plan() == []


def test_a_second_copy_that_has_a_run_stays(api, replica, client, play):
    replica().sync()
    (first,) = api.store.workflows.values()
    copy = api.store.workflows[copy_id] = first | {"id": (copy_id := api.store.new_id())}
    workflow_endpoints.trigger(api.store, {"workflowId": copy_id})
    play(**RESULTS)

    assert replica().sync() == []
    assert api.store.workflow_runs[client.trigger("invoice", ORDER).id].workflow is first
    assert copy in api.store.workflows.values()


@pytest.mark.parametrize(
    "edit",
    [
        lambda store, stored: stored["steps"][0].update(nodeConfigJson=None),
        lambda store, stored: stored["steps"].pop(),
        lambda store, stored: stored["edges"].pop(),
        lambda store, stored: stored.update(failureStrategy=1),
        lambda store, stored: store.jobs.pop(stored["steps"][0]["jobId"]),
    ],
)
def test_a_version_that_was_edited_or_has_lost_a_job_is_replaced(api, replica, client, edit):
    (declaring := replica()).sync()
    edit(api.store, *api.store.workflows.values())

    (change,) = replica().sync()

    assert "it was edited in Milvaion" in change
    assert version_of(api, client.trigger(declaring.workflow, ORDER)) == "v2"


def test_steps_that_were_only_moved_in_the_dashboard_stay_there(api, replica):
    replica().sync()
    next(iter(api.store.workflows.values()))["steps"][0].update(positionX=12.5)

    assert replica().sync() == []


def test_the_cron_moves_to_the_new_version_and_is_never_on_two(api, replica):
    replica(nightly).sync()
    most = []
    api.before_each_call = lambda _route: most.append(len(list(filter(None, crons(api)))))

    replica(nightly, cron="@hourly").sync()

    assert crons(api) == [None, "0 0 * * * *"]
    assert max(most) == 1
    assert [workflow["isActive"] for workflow in api.store.workflows.values()] == [True, True]


@pytest.mark.parametrize("version", [LATE])
def test_a_later_server_moves_the_cron_during_a_run(api, replica, client):
    replica(nightly).sync()
    client.trigger("nightly")

    replica(nightly, delay=1).sync()

    assert crons(api) == [None, "0 0 0 * * *"]


@pytest.mark.parametrize("version", [MAY])
def test_the_may_server_moves_the_cron_once_the_run_is_over(api, replica, client, play):
    replica(nightly).sync()
    client.trigger("nightly")
    steps_before = json.dumps(next(iter(api.store.workflows.values()))["steps"])

    with pytest.raises(RefusedError, match=r"cron is not in place yet. .*:v1-\w+ only while"):
        (deployed := replica(nightly, cron="@hourly")).sync()
    assert version_of(api, client.trigger("nightly")) == "v2"
    assert crons(api) == ["0 0 0 * * *", None]
    play(**RESULTS)
    deployed.sync()

    assert crons(api) == [None, "0 0 * * * *"]
    assert json.dumps(next(iter(api.store.workflows.values()))["steps"]) == steps_before


@pytest.mark.parametrize("version", [MAY])
def test_a_replica_that_is_still_trying_leaves_a_later_deploy_alone(api, replica, client, play):
    replica(nightly).sync()
    client.trigger("nightly")
    with pytest.raises(RefusedError):
        (superseded := replica(nightly, cron="@hourly")).sync()
    play(**RESULTS)
    replica(nightly, cron="@weekly").sync()

    assert superseded.sync() == []
    assert crons(api) == [None, None, "0 0 0 * * 0"]


def test_overlapping_deploys_leave_one_cron(api, replica):
    later = replica(nightly, cron="@weekly")
    during(api, "GET /workflows/workflow", later.sync, number=2)

    replica(nightly).sync()

    assert crons(api) == [None, "0 0 0 * * 0"]


@pytest.mark.parametrize("version", [MAY])
def test_the_old_cron_goes_on_while_the_new_version_is_busy(api, replica, client):
    replica(nightly).sync()
    during(api, "PATCH /workflows", lambda: client.trigger("nightly"), number=3)

    with pytest.raises(RefusedError, match=r":v2-\w+ only while it has no open run"):
        replica(nightly, cron="@hourly").sync()

    assert crons(api) == ["0 0 0 * * *", None]


@pytest.mark.parametrize("version", [MAY])
def test_a_replica_that_found_its_version_there_yields_to_a_later_deploy(api, replica, client):
    replica(nightly).sync()
    client.trigger("nightly")
    first, second, later = (replica(nightly, delay=n) for n in (1, 1, 2))
    for each in (first, second, later):
        with pytest.raises(RefusedError, match="cron is not in place"):
            each.sync()

    assert second.sync() == []


def test_the_new_cron_waits_until_it_cannot_repeat_the_old_ones_last_time(api, replica):
    replica(nightly).sync()
    next(iter(api.store.workflows.values()))["lastScheduledRunAt"] = api.store.stamp()
    deployed, slept = replica(nightly, delay=1), []

    async def sleep(seconds):
        slept.append((seconds > 0, crons(api)))

    deployed.pool.sleep = sleep
    deployed.sync()

    assert slept == [(True, [None, None])]


def test_another_workers_job_is_a_step_once_that_worker_has_been_seen(api, replica):
    def declare(worker):
        nightly(worker, name="billed").step(JobRef("BillJob", worker_id="billing"))
        worker.workflow("plain", timeout=60).step(shop.review_order, {"cents": 1})

    with pytest.raises(RefusedError, match="only while the worker billing is running"):
        (deployed := replica(declare)).sync()
    assert names(api) == ["plain:v1"]
    api.store.workers["billing"] = ["BillJob"]
    deployed.sync()

    job = api.store.jobs[list(api.store.workflows.values())[1]["steps"][1]["jobId"]]
    assert (job["displayName"], job["workerId"]) == ("billing/dispatch/BillJob", "billing")


@pytest.mark.parametrize("drops_filters", [False, True])
def test_pruning_deletes_only_our_own_that_are_idle_and_not_current(
    api, replica, client, play, drops_filters
):
    api.store.drops_filters = drops_filters
    replica(nightly).sync()
    for limit in (1, 2, 3):
        replica(limit=limit).sync()
        client.trigger("invoice", ORDER)
        play(**RESULTS if limit == 1 else {})
    first = next(iter(api.store.workflows.values()))
    for others in (
        {"tags": None},
        {"name": "shop/workflow/by hand"},
        {"name": f"x{first['name']}"},
    ):
        api.store.workflows[new_id] = first | others | {"id": (new_id := api.store.new_id())}

    assert replica(limit=3).prune() == {
        "shop/workflow/invoice:v1": True,
        "shop/workflow/invoice:v2": False,
        "shop/workflow/nightly:v1": True,
    }

    assert len(api.store.workflows) == 5
    assert all(workflow["isActive"] for workflow in api.store.workflows.values())
    assert [run.is_open for run in api.store.workflow_runs.values()] == [True, True]


def test_pruning_from_an_old_checkout_keeps_what_is_deployed(api, replica):
    for limit in (1, 2, 3):
        replica(limit=limit).sync()

    replica(limit=1).prune()

    assert names(api) == ["invoice:v1", "invoice:v3"]


def test_pruning_spares_what_a_sync_is_still_at_work_on(api, replica):
    for delay in (1, 2, 3):
        replica(nightly, delay=delay).sync()
    first, _, third = api.store.workflows.values()
    first["cronExpression"] = "0 0 0 * * *"
    third.update(isActive=False, version=1, cronExpression=None)

    assert replica(nightly, delay=2).prune() == {}


def test_pruning_spares_a_rival_of_the_current_version(api, replica):
    loser, winner = sorted((replica(nightly, delay=n) for n in (1, 2)), key=lambda r: r.plan())
    planned = []

    def prune_before_the_winner_finishes(_route):
        if len(api.store.workflows) == 2 and not planned:
            planned.append(None)
            planned[0] = loser.prune()

    def let_the_loser_finish_first():
        loser.sync()
        api.before_each_call = prune_before_the_winner_finishes

    during(api, WRITES[0], let_the_loser_finish_first)
    winner.sync()

    assert (planned, crons(api)) == ([{}], [None, "0 0 0 * * *"])


def test_two_prunes_at_once_both_succeed(api, replica):
    replica(limit=1).sync()
    replica().sync()
    during(api, WRITES[1], replica().prune)

    assert replica().prune() == {"shop/workflow/invoice:v1": True}


def test_pruning_makes_no_older_version_current(api, replica, client):
    replica(limit=1).sync()
    client.trigger("invoice", ORDER)
    replica(limit=2).sync()

    assert list(replica(nightly).prune().values()) == [False, False]


def test_a_run_that_begins_as_its_version_is_pruned_saves_it(api, replica):
    replica(limit=1).sync()
    (old,) = api.store.workflows.values()
    replica().sync()

    def trigger_once(route):
        if route == WRITES[1] and not api.store.workflow_runs:
            workflow_endpoints.trigger(api.store, {"workflowId": old["id"]})

    api.before_each_call = trigger_once

    assert replica().prune() == {"shop/workflow/invoice:v1": False}
    assert old["isActive"]


@pytest.mark.parametrize("version", [LATE])
def test_pruning_stops_the_cron_of_an_undeclared_workflow_that_is_running(api, replica, client):
    replica(nightly).sync()
    client.trigger("nightly")

    assert replica().prune() == {"shop/workflow/nightly:v1": False}
    assert crons(api) == [None]
