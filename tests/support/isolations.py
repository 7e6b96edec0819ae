"""Runs a folder's tests with spawned jobs as well as forked ones."""


def parametrize(metafunc, transports):
    """Forked jobs run on each of `transports`, and spawned ones in memory.

    A test keeps the transports or isolations that it names itself.
    """
    if "start_worker" not in metafunc.fixturenames:
        return
    named = {mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")}
    named = {name for names in named for name in ([names] if isinstance(names, str) else names)}
    has_isolation = "isolation" in named or metafunc.definition.get_closest_marker("fork_only")
    if "transport" not in named:
        pairs = [(transport, "fork") for transport in transports]
        if has_isolation:
            metafunc.parametrize("transport", transports)
        else:
            metafunc.parametrize(("transport", "isolation"), [*pairs, ("memory", "spawn")])
    elif not has_isolation:
        metafunc.parametrize("isolation", ["fork", "spawn"])
