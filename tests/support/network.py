"""Loopback ports for private servers."""

import itertools
import os
import random
import socket

HOST = "127.0.0.1"

# Below the range that the kernel hands to outgoing connections. One of those could otherwise
# take a port while its server is booting or restarting.
_PORTS = range(12_000, 32_000)


def _share_of_ports():
    """No two xdist processes share a port, since a port looks free until its server has booted.

    The order is random, for the sake of other test runs on the machine.
    """
    number = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    count = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    ports = _PORTS[number % count :: count]
    return random.Random().sample(ports, len(ports))


_own_ports = itertools.cycle(_share_of_ports())


def free_port():
    while True:
        port = next(_own_ports)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port


def answers(port, greeting):
    try:
        with socket.create_connection((HOST, port), timeout=2) as connection:
            connection.sendall(greeting)
            return bool(connection.recv(1))
    except OSError:
        return False
