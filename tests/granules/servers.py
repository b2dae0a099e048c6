"""A web server on loopback that also lists as S3 does, and fails on request."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape
from zlib import crc32


class Request(NamedTuple):
    method: str
    target: str
    headers: dict


class Server(ThreadingHTTPServer):
    """`files` has bytes by path. `intercept` may give (status, headers), or one of these faults:

    "drop" sends no answer, and "cut" half of the body. "unmeasured" does that with no length.
    "from the start" sends the first bytes for any range. "gzip" sends PATH.gz for PATH unasked,
    as is otherwise done for a client that accepts gzip. Ranges are then of PATH.gz, as in nginx.
    """

    request_queue_size = 128

    def __init__(self, files, intercept=lambda request: None, delay=0):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.intercept, self.delay = files, intercept, delay
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.sent = [], 0

    def handle_error(self, *arguments):
        """Clients hang up on answers that they do not need."""

    def listing(self, bucket, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        after = query.get("continuation-token") or query.get("start-after", "")
        found = {}
        for path in sorted(self.files):
            key = path.removeprefix(f"{bucket}/")
            if key.startswith(prefix):
                first, slash, _ = key[len(prefix) :].partition("/")
                if delimiter and slash:
                    key = f"{prefix}{first}/"
                    text = f"<CommonPrefixes><Prefix>{escape(key)}</Prefix></CommonPrefixes>"
                else:
                    text = (
                        f"<Contents><Key>{escape(key)}</Key><Size>{len(self.files[path])}</Size>"
                        f'<ETag>"{crc32(self.files[path])}"</ETag></Contents>'
                    )
                if key > after:
                    found[key] = text
            if len(found) > 1000:
                break
        keys = list(found)[:1000]
        text = "".join(found[key] for key in keys)
        if len(found) > 1000:
            text += "<IsTruncated>true</IsTruncated>"
            text += f"<NextContinuationToken>{escape(keys[-1])}</NextContinuationToken>"
        return f"<ListBucketResult>{text}</ListBucketResult>".encode()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()})
        server.requests.append(request)
        time.sleep(server.delay)
        verdict = server.intercept(request)
        if verdict == "drop":
            return
        path, query = unquote(url.path).strip("/"), dict(parse_qsl(url.query))
        accepts_gzip = "gzip" in request.headers.get("accept-encoding", "") or verdict == "gzip"
        is_encoded = accepts_gzip and f"{path}.gz" in server.files
        path += ".gz" * is_encoded
        status, headers, body = 200, {}, b""
        if isinstance(verdict, tuple):
            status, headers = verdict
        elif "list-type" in query:
            body = server.listing(path, query)
        elif path not in server.files:
            status = 404
        else:
            body = memoryview(server.files[path])
            headers = {
                "ETag": f'"{crc32(body[:65536])}"',
                "Last-Modified": self.date_time_string(0),
            }
            headers |= {"Content-Encoding": "gzip"} if is_encoded else {}
            if "range" in request.headers:
                first, last = map(int, request.headers["range"].removeprefix("bytes=").split("-"))
                if verdict == "from the start":
                    first, last = 0, last - first
                last = min(last, len(body) - 1)
                headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
                status, body = 206, body[first : last + 1]
        self.send_response(status)
        length = {} if verdict == "unmeasured" else {"Content-Length": len(body)}
        for name, value in (headers | length).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            server.sent += len(body)
            self.wfile.write(body[: len(body) // 2] if verdict in ("cut", "unmeasured") else body)

    do_HEAD = do_GET


@contextmanager
def serving(*arguments, **keys):
    with Server(*arguments, **keys) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
