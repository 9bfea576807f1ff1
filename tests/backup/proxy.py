"""Stands before the tests' S3 server, and spoils the requests that a test chooses."""

import contextlib
import http.client
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.backup.places import flipped

_ERRORS = {"fail": (500, "InternalError"), "deny": (403, "AccessDenied")}
_ERRORS |= {"lock": (400, "InvalidRequest"), "reject": (400, "BadDigest")}
_ERRORS |= {"busy": (503, "ServiceUnavailable"), "throttle": (429, "TooManyRequests")}
_ERRORS |= {"gateway": (502, ""), "conflict": (409, "ObjectLockedByBucketPolicy")}


class Proxy:
    def __init__(self, endpoint, tls=None):
        self.requests, self.faults = [], []
        self.lifecycle = None  # the bucket's rules as XML, in place of the server's
        self._guard, self._written = None, set()
        self.upstream = endpoint.removeprefix("http://")
        self.stalling, self._mended = threading.Event(), threading.Event()
        self._rule, self._mutex = None, threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.mend()
        self._server.shutdown()
        self._server.server_close()

    def spoil(self, fault, method, part, *, after=0, times=10**6):
        """`fault` is fail, deny, stall, cut (the reply's second half), flip (a bit sent), reject
        (for its checksum), lock (demand a checksum, as AWS does under Object Lock), drop (the
        connection), lose (the reply), or another of `_ERRORS`."""
        self._mended.clear()
        self._rule = (method, part, iter([None] * after + [fault] * times))

    def spoil_for(self, seconds, fault, method, part):
        """From the first such request."""

        def faults():
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                yield fault

        self._rule = (method, part, faults())

    def forbid_overwrites(self, guard):
        """By the fault deny or conflict, or by a policy that demands If-None-Match, as on AWS."""
        self._guard = guard

    def mend(self):
        self._rule = None
        self._mended.set()

    def fault_for(self, method, path, headers):
        with self._mutex:
            self.requests.append((method, path))
            if method == "PUT" and self._guard == "policy":
                if headers["If-None-Match"] != "*":
                    return "deny"
            elif method == "PUT":
                if self._guard and path in self._written:
                    return self._guard
                self._written.add(path)
            elif method == "DELETE":
                self._written.discard(path)
            rule = self._rule
            fault = next(rule[2], None) if rule and method == rule[0] and rule[1] in path else None
            self.faults += filter(None, [fault])
            return fault

    def stall(self):
        self.stalling.set()
        self._mended.wait()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy = self.server.proxy
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = proxy.fault_for(self.command, self.path, self.headers)
        if fault == "lock" and "Content-MD5" in self.headers:
            fault = None
        if fault == "stall":
            proxy.stall()
            self.close_connection = True
        elif fault == "drop":
            self.close_connection = True
        elif proxy.lifecycle and self.path.endswith("?lifecycle"):
            rules = f"<LifecycleConfiguration>{proxy.lifecycle}</LifecycleConfiguration>"
            self._reply(200, [], rules.encode())
        elif fault in _ERRORS:
            status, code = _ERRORS[fault]
            self._reply(status, [], f"<Error><Code>{code}</Code></Error>".encode())
        else:
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            with contextlib.closing(http.client.HTTPConnection(proxy.upstream)) as server:
                body = flipped(body) if fault == "flip" else body
                server.request(self.command, self.path, body, headers)
                reply = server.getresponse()
                if fault == "lose":
                    self.close_connection = True
                else:
                    self._reply(reply.status, reply.getheaders(), reply.read(), fault == "cut")

    do_GET = do_PUT = do_DELETE = forward

    def _reply(self, status, headers, body, is_cut=False):
        self.close_connection |= is_cut
        with contextlib.suppress(OSError):
            self.send_response_only(status)
            for name, value in headers:
                if name not in ("Content-Length", "Transfer-Encoding"):
                    self.send_header(name, value)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if is_cut else body)

    def log_message(self, *_):
        pass
