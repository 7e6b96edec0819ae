"""librdkafka's statistics, which alone show that a client has stopped making progress."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

_INTERVAL_MS = 1000
NO_BROKERS = "its client has dropped every broker's address"


class Statistics:
    def __init__(self, text: str) -> None:
        # The fields before "type" hold the user's `client.id`, which librdkafka does not escape.
        self._fields = json.loads("{" + text[text.index('"type": ') :])

    @property
    def has_brokers(self) -> bool:
        """A client with no brokers left never connects again.

        librdkafka drops them all when the cluster's last broker, while it shuts down, answers with
        an empty list of brokers, and when it cannot start their threads.
        """
        sources = {broker["source"] for broker in self._fields["brokers"].values()}
        return bool(sources & {"configured", "learned"})

    def why_not_consuming(self, topic: str, assigned: Iterable[int]) -> str:
        """Empty for a member of a settled group, with or without partitions."""
        state, join_state = self._fields["cgrp"]["state"], self._fields["cgrp"]["join_state"]
        if (state, join_state) != ("up", "steady"):
            return f"it is not in the group (state {state}, join state {join_state})"
        partitions = self._fields["topics"].get(topic, {}).get("partitions", {})
        for number in assigned:
            if (partition := partitions.get(str(number))) and _is_held_up(partition):
                return f"it has not begun to fetch partition {number}"
        return ""


def _is_held_up(partition: Mapping[str, Any]) -> bool:
    # librdkafka asks for a partition's commit once, and never starts to fetch if that fails.
    if partition["fetch_state"] in ("none", "stopped"):
        return True
    # Without a leader, no other member could fetch either.
    has_leader = bool(partition["leader"] >= 0)
    return has_leader and partition["fetch_state"] != "active"


def reporting_to(
    listener: Callable[[Statistics], None], client_config: Mapping[str, Any]
) -> dict[str, Any]:
    """Settings that call the listener, and the user's own `stats_cb` at the user's interval."""
    users_interval = int(float(client_config.get("statistics.interval.ms") or 0))
    users_callback = client_config.get("stats_cb") if users_interval else None
    interval = min(users_interval or _INTERVAL_MS, _INTERVAL_MS)
    last_passed_on = time.monotonic()

    def on_statistics(text: str) -> None:
        nonlocal last_passed_on
        listener(Statistics(text))
        # Half an interval early, so that jitter does not make the user wait for the next report.
        due_at = last_passed_on + (users_interval - interval / 2) / 1000
        if users_callback and time.monotonic() >= due_at:
            last_passed_on = time.monotonic()
            users_callback(text)

    return {"statistics.interval.ms": interval, "stats_cb": on_statistics}
