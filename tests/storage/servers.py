"""An S3 server on loopback that gets and puts objects, slowly or with answers lost on request."""

import threading
import time
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STEP = 2**16


class Server(ThreadingHTTPServer):
    """`objects` has bytes by path. A body moves STEP bytes at a time, with a `pause` for each.

    Each request takes the first of `faults`, if there is one. "unanswered" carries the request out
    and stays silent, "ignored" only stays silent, and "denied" answers 403.
    """

    def __init__(self, tls):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.objects, self.faults, self.pause = {}, [], 0
        self.requests, self.closing = [], threading.Event()

    def handle_error(self, *arguments):
        """Clients hang up when they have waited long enough."""

    def tag(self, path):
        return f'"{sha256(self.objects[path]).hexdigest()}"' if path in self.objects else None


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server = self.server
        server.requests.append((self.command, self.headers.get("Authorization", "")))
        received = self.receive()
        fault = server.faults.pop(0) if server.faults else None
        status = 403 if fault in ("denied", "ignored") else self.carry_out(received)
        if fault in ("unanswered", "ignored"):
            server.closing.wait()
            return
        body = server.objects[self.path] if status == 200 and self.command != "PUT" else b""
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        if status == 200:
            self.send_header("ETag", server.tag(self.path))
            self.send_header("Last-Modified", self.date_time_string(0))
        self.end_headers()
        for start in range(0, len(body) if self.command == "GET" else 0, STEP):
            time.sleep(server.pause)
            self.wfile.write(body[start : start + STEP])

    do_HEAD = do_PUT = do_GET

    def receive(self):
        size, parts = int(self.headers.get("Content-Length", 0)), []
        for start in range(0, size, STEP):
            time.sleep(self.server.pause)
            parts.append(self.rfile.read(min(STEP, size - start)))
        if sum(map(len, parts)) < size:
            raise ConnectionError
        return b"".join(parts)

    def carry_out(self, received):
        tag = self.server.tag(self.path)
        if self.command != "PUT":
            return 200 if tag else 404
        if self.headers.get("If-Match", tag) != tag or (tag and "If-None-Match" in self.headers):
            return 412
        self.server.objects[self.path] = received
        return 200


@contextmanager
def serving(tls=None):
    with Server(tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
