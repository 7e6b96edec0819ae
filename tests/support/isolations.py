"""Runs a folder's tests with spawned jobs as well as forked ones."""

from tests.support import wine


def parametrize(metafunc, transports):
    """Forked jobs run on each of `transports`, and spawned ones in memory, or on RabbitMQ for Wine.

    A test keeps the transports or isolations that it names itself.
    """
    if "workers" not in metafunc.fixturenames:
        return
    named = set()
    for mark in metafunc.definition.iter_markers("parametrize"):
        named.update([mark.args[0]] if isinstance(mark.args[0], str) else mark.args[0])
    if metafunc.definition.get_closest_marker("fork_only"):
        named.add("isolation")

    cases = [{"transport": transport, "isolation": "fork"} for transport in transports]
    cases.append({"transport": "memory", "isolation": "spawn"})
    if wine.DIRECTORY:
        cases = [{"transport": "rabbitmq", "isolation": "spawn"}]
    if free := [name for name in ("transport", "isolation") if name not in named]:
        distinct = dict.fromkeys(tuple(case[name] for name in free) for case in cases)
        metafunc.parametrize(free, list(distinct))


def can_run(item):
    """Whether a test applies to the system that this run's workers are on."""
    marks = {mark.name for mark in item.iter_markers()}
    if not wine.DIRECTORY:
        return "windows_only" not in marks
    given = item.callspec.params if hasattr(item, "callspec") else {}
    return not (
        marks & {"fork_only", "posix_only"}
        or given.get("isolation") == "fork"
        or given.get("transport", "rabbitmq") != "rabbitmq"
    )
