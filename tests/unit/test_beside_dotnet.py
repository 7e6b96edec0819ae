"""The settings that the manual gives for sharing a worker id with Milvaion's .NET worker."""

import json

import pytest

from tests.support.jobs import succeed
from tests.support.messages import Kind, Message

DOTNET = "test-worker-dotnet"
DOTNET_INTERVAL = 5
DOTNET_SLOTS = 100
DURATION = 600


def play_dotnet(instance, *, starts_at, jobs=0):
    """It registers only at its start."""

    def receive(kind, at, **fields):
        body = json.dumps({"instanceId": DOTNET, **fields}).encode()
        instance.messages.append(Message(kind, body, received_at=at))

    receive(
        Kind.REGISTRATION,
        starts_at,
        hostName="dotnet-1",
        jobTypes=["MailJob", "InvoiceJob"],
        maxParallelJobs=DOTNET_SLOTS,
        metadata=json.dumps({"HeartbeatInterval": DOTNET_INTERVAL}),
    )
    for at in range(starts_at, DURATION, DOTNET_INTERVAL):
        receive(Kind.HEARTBEAT, at, currentJobs=jobs, isStopping=False)


@pytest.fixture
def start(virtual_instance, make_worker):
    def start(**options):
        worker = make_worker(max_parallel_jobs=4, **options)
        worker.add_job("MailJob", succeed)
        virtual_instance.start(worker)
        return virtual_instance

    return start


@pytest.mark.parametrize(
    ("interval", "dotnet_starts_at", "falsely_disconnected"),
    [
        (DOTNET_INTERVAL, -10, set()),
        (DOTNET_INTERVAL, 10, set()),
        (30, 10, {"test-worker-python"}),
        (1, -10, {DOTNET}),
    ],
)
def test_the_same_heartbeat_interval_prevents_false_alerts_whoever_registers_last(
    start, interval, dotnet_starts_at, falsely_disconnected
):
    instance = start(heartbeat_interval=interval)
    play_dotnet(instance, starts_at=dotnet_starts_at)

    assert set(instance.run_for(DURATION).alerts) == falsely_disconnected


@pytest.mark.parametrize(("fleet_capacity", "dispatches"), [(None, False), (104, True)])
def test_fleet_capacity_keeps_the_jobs_of_dotnet_from_holding_schedules_back(
    start, fleet_capacity, dispatches
):
    instance = start(heartbeat_interval=DOTNET_INTERVAL, fleet_capacity=fleet_capacity)
    play_dotnet(instance, starts_at=-10, jobs=DOTNET_SLOTS)

    assert instance.run_for(60).dispatches_scheduled_jobs is dispatches


def test_the_registration_of_a_restarted_dotnet_worker_is_replaced_after_four_intervals(start):
    instance = start(heartbeat_interval=DOTNET_INTERVAL)
    play_dotnet(instance, starts_at=23)

    assert instance.run_for(23).registration["instanceId"] == DOTNET
    assert instance.run_for(4 * DOTNET_INTERVAL).registration["instanceId"] == instance.id
