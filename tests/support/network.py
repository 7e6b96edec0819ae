"""Loopback ports for private servers."""

import secrets
import socket

HOST = "127.0.0.1"

# Below the range that the kernel hands to outgoing connections. One of those could otherwise
# take a port while its server is booting or restarting.
_PORTS = range(12_000, 32_000)


def free_port():
    while True:
        port = secrets.choice(_PORTS)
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
