"""The process behind `servers.proxy`.

Requests pass unchanged, so their signatures hold. Bodies and answers stay in the kernel on Linux.
A client sends no request before it has the last answer, so answers need no parsing.
"""

import fcntl
import json
import os
import random
import re
import socket
import sys
import threading
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

FAULTS = ("refused", "dropped", "unanswered")
REFUSAL = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"
STEP = 2**18


class Pipe:
    """Holds one portion of bytes on their way between sockets."""

    def __init__(self):
        self.out, self.into = os.pipe()
        with suppress(AttributeError, OSError):
            fcntl.fcntl(self.into, fcntl.F_SETPIPE_SZ, STEP)

    def take(self, source, most):
        if not hasattr(os, "splice"):
            self.held = source.recv(most)
            return len(self.held)
        return os.splice(source.fileno(), self.into, most)

    def give(self, target, count):
        if not hasattr(os, "splice"):
            return target.sendall(self.held)
        while count:
            count -= os.splice(self.out, target.fileno(), count)

    def close(self):
        os.close(self.out)
        os.close(self.into)


def read_head(client):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        ahead = client.recv(4096, socket.MSG_PEEK)
        if not ahead:
            raise ConnectionError
        end = (head + ahead).find(b"\r\n\r\n")
        head += client.recv(len(ahead) if end < 0 else end + 4 - len(head))
    return head


def hang_up(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def pass_answers(server, client, losing):
    with suppress(OSError), closing(Pipe()) as pipe:
        while True:
            count = pipe.take(server, STEP)
            if not count or losing.is_set():
                break
            pipe.give(client, count)
    hang_up(client, server)


class Relay:
    def __init__(self, endpoint, delay, failing, seed):
        self.address = "127.0.0.1", urlsplit(endpoint).port
        self.delay, self.failing, self.random = float(delay), float(failing), random.Random(seed)
        self.requests = []

    def accept(self, listener):
        while True:
            threading.Thread(target=self.serve, args=listener.accept()[:1], daemon=True).start()

    def serve(self, client):
        with client, socket.create_connection(self.address) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            losing = threading.Event()
            answers = threading.Thread(target=pass_answers, args=[server, client, losing])
            answers.start()
            with suppress(OSError), closing(Pipe()) as pipe:
                while True:
                    self.pass_request(client, server, pipe, losing)
            hang_up(client, server)
            answers.join()

    def pass_request(self, client, server, pipe, losing):
        head = read_head(client)
        fault = self.random.choice(FAULTS) if self.random.random() < self.failing else ""
        self.requests.append([*head.decode().split(" ", 2)[:2], fault])
        length = re.search(rb"(?i)\r\ncontent-length: *(\d+)", head)
        left = int(length[1]) if length else 0
        time.sleep(self.delay)
        if fault == "dropped":
            raise ConnectionError
        if fault == "refused":
            client.recv(left, socket.MSG_WAITALL)
            return client.sendall(REFUSAL)
        if fault == "unanswered":
            losing.set()
        server.sendall(head)
        while left:
            count = pipe.take(client, min(left, STEP))
            if not count:
                raise ConnectionError
            pipe.give(server, count)
            left -= count


if __name__ == "__main__":
    relay, listener = Relay(*sys.argv[1:]), socket.create_server(("127.0.0.1", 0), backlog=1024)
    threading.Thread(target=relay.accept, args=[listener], daemon=True).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    for _ in sys.stdin:
        print(json.dumps(relay.requests.copy()), flush=True)
    os._exit(0)
