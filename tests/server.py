"""An HTTP server on the loopback interface, with fault injection."""

import re
import socket
import struct
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ERROR_PAGE = b"Maintenance"


class Disconnect(StrEnum):
    """How a faulty connection ends."""

    CLOSE = auto()
    RESET = auto()
    STALL = auto()


@dataclass(frozen=True)
class Fault:
    """How one request fails."""

    status: int | None = None
    retry_after: str | None = None
    body_bytes: int | None = None  # None: the connection fails before the response headers
    disconnect: Disconnect = Disconnect.CLOSE
    has_content_length: bool = True
    page_type: str | None = None  # the Content-Type of an error page that is sent with status 200


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_resource(next(self.server.head_faults, None))

    def do_GET(self):
        self.send_resource(next(self.server.faults, None))

    def send_resource(self, fault):
        self.server.requests.append((self.command, self.headers))
        content = self.server.files.get(self.path.partition("?")[0])
        if content is None:
            self.send_error(404)
        elif fault is None:
            self.send_content(content)
        elif fault.page_type:
            self.send_response(200)
            self.send_header("Content-Type", fault.page_type)
            if fault.has_content_length:
                self.send_header("Content-Length", str(len(_ERROR_PAGE)))
            self.end_headers()
            self.wfile.write(_ERROR_PAGE if self.command == "GET" else b"")
        elif fault.status:
            self.send_response(fault.status)
            if fault.retry_after:
                self.send_header("Retry-After", fault.retry_after)
            self.end_headers()
        else:
            if fault.body_bytes is not None:
                self.send_content(content, fault.body_bytes, fault.has_content_length)
            self.close_faulty_connection(fault.disconnect)

    def send_content(self, content, max_bytes=None, has_content_length=True):
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if byte_range and self.server.answers_ranges:
            start = int(byte_range[1])
            last = min(int(byte_range[2] or len(content)), len(content) - 1)
            if start >= len(content):
                self.send_error(416)
                return
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{last}/{len(content)}")
            content = content[start : last + 1]
        else:
            self.send_response(200)
        if has_content_length:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.server.body_sizes.append(len(content[:max_bytes]))
            self.wfile.write(content[:max_bytes])

    def close_faulty_connection(self, disconnect):
        if disconnect is Disconnect.STALL:
            self.connection.recv(1)  # returns when the client disconnects
        elif disconnect is Disconnect.RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    def log_message(self, *_):
        pass


@contextmanager
def serve_files(files):
    """Yield a running server for `files`, which maps URL paths to content.

    Each GET takes the next `Fault` of the iterator `server.faults`, and each HEAD the next of
    `server.head_faults`.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files = dict(files)
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.answers_ranges = True
        server.body_sizes = []
        server.requests = []
        server.faults = iter(())
        server.head_faults = iter(())
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
