"""A shop's media server on loopback, which records its requests and fails on demand."""

import hashlib
import io
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from PIL import Image

ALLOW = ("--allow-host", "127.0.0.1")


def photo(shade, kind="PNG"):
    """Return a small photo, which differs for each shade."""
    content = io.BytesIO()
    Image.new("RGB", (32, 32), (shade % 256, shade // 256, 0)).save(content, kind)
    return content.getvalue()


class MediaServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {}  # by path and query
        self.faults = defaultdict(list)  # by path: functions of the handler, each of which answers one request
        self.validator = "ETag"  # or Last-Modified, or None
        self.delay = 0
        self.connections = 0
        self.requests = []  # the path and headers of each
        self.sent = []  # the path and size of each body

    def url(self, path, content=None):
        """Return a path's URL, and serve any content there."""
        if content is not None:
            self.files[path] = content
        return f"http://127.0.0.1:{self.server_port}{path}"

    def verify_request(self, request, address):
        self.connections += 1
        return True


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        time.sleep(self.server.delay)
        if self.server.faults[self.path]:
            self.server.faults[self.path].pop(0)(self)
        elif self.path in self.server.files:
            self.send_file()
        else:
            self.answer(404)

    def send_file(self, cut_at=None):
        content = self.server.files[self.path]
        version = f'"{hashlib.sha256(content).hexdigest()}"'
        headers = {self.server.validator: version} if self.server.validator else {}
        condition = "If-None-Match" if self.server.validator == "ETag" else "If-Modified-Since"
        if self.headers[condition] == version:
            return self.answer(304)
        status = 200
        if self.headers["If-Range"] == version:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
            status = 206
            content = content[start:]
        self.server.sent.append((self.path, len(content[:cut_at])))
        return self.answer(status, headers | {"Content-Length": len(content)}, content[:cut_at])

    def answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def answering(status, **headers):
    return lambda handler: handler.answer(status, {name.replace("_", "-"): value for name, value in headers.items()})


def breaking_off(size):
    def answer(handler):
        handler.send_file(cut_at=size)
        time.sleep(0.2)  # in which the client writes what it has
        handler.close_connection = True

    return answer


@contextmanager
def media_server():
    with MediaServer() as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
