"""Watching real processes, for the tests of workers, SLURM and faults."""

import socket
import ssl
import time
from contextlib import ExitStack, suppress

import psutil
from distributed import Client

from coexdbscan.execution.keys import new_keys

TLS_ALERT = b"\x15\x03"


def until(condition, seconds=60):
    """Wait for a condition to give a true value, and return it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def listening(processes):
    """The (host, port) of every listening socket of these processes."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            found |= {tuple(s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN}
    return found


def answer(address, request, tls=None):
    """The first bytes that a port sends back, but for TLS alerts. Empty if it hangs up."""
    with ExitStack() as stack, suppress(ConnectionError, ssl.SSLError):
        connection = stack.enter_context(socket.create_connection(address, timeout=30))
        if tls:
            connection = stack.enter_context(tls.wrap_socket(connection))
        connection.sendall(request)
        reply = connection.recv(100)
        return b"" if reply.startswith(TLS_ALERT) else reply
    return b""


def served_without_keys(address):
    """A way in which one of our own ports serves somebody without the run's keys, or None."""
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    stranger = new_keys().get_connection_args("client")["ssl_context"]
    for context in (anonymous, stranger):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    request = b"GET /sitemap.json HTTP/1.0\r\n\r\n"
    # A Dask server speaks first to whoever it admits, so any request shows that too.
    ways = {"plain": None, "TLS without a certificate": anonymous, "another run's keys": stranger}
    for way, tls in ways.items():
        if answer(address, request, tls):
            return way
    with suppress(OSError), Client(f"tcp://{address[0]}:{address[1]}", timeout=0.3):
        return "Dask client"
    return None
