"""A proxy in front of the tests' MinIO. It connects to nothing else, whatever it is asked."""

import contextlib
import http.client
import http.server
import socket
import threading
import urllib.parse

from harness.processes import within


def error_body(code, message="from the proxy"):
    return f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


class Rule:
    """Acts on requests of a method, or of any if None, whose decoded target contains a text.

    It lets the first `skip` of them pass, and then acts `times` times, or for ever if None.
    """

    def __init__(self, act, method, text, times, skip):
        self.act, self._method, self._text = act, method, text
        self._times, self._skip = times, skip
        self.hits = 0
        self.released = threading.Event()

    def takes(self, method, target):
        if self._method not in (None, method) or self._text not in target:
            return False
        if self.released.is_set() or self.hits == self._times:
            return False
        self._skip -= 1
        self.hits += self._skip < 0
        return self._skip < 0

    def wait(self, hits=1, seconds=30):
        assert within(seconds, lambda: self.hits >= hits), f"{self.hits} such requests came"

    def release(self):
        """End the rule, and let go of what it holds."""
        self.released.set()

    remove = release


class _Exchange(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        proxy = self.server.proxy
        self.upstream = http.client.HTTPConnection("127.0.0.1", proxy.minio.port, 120)
        proxy.connections.append(self.connection)
        with contextlib.closing(self.upstream), \
                contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()

    def serve(self):
        # The parsed path has lost any doubled slash at its start.
        self.target = self.requestline.split()[1]
        if self.target.startswith("http://"):
            self.target = "/" + self.target.split("/", 3)[3]
        rule = self.server.proxy.rule_for(self.command, urllib.parse.unquote(self.target))
        if rule:
            rule.act(self, rule)
        else:
            self.relay(self.body())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def body(self, limit=None):
        size = int(self.headers.get("content-length", 0))
        size = size if limit is None else min(size, limit)
        if len(data := self.rfile.read(size)) < size:
            raise ConnectionError("the client has gone")
        return data

    def ask_minio(self, body):
        self.upstream.putrequest(self.command, self.target, skip_host=True,
                                 skip_accept_encoding=True)
        for name, value in self.headers.items():
            if name.lower() not in ("expect", "proxy-connection"):
                self.upstream.putheader(name, value)
        with contextlib.suppress(ConnectionError):  # It may refuse before it has read it all.
            self.upstream.endheaders(body)
        response = self.upstream.getresponse()
        data = response.read()
        if response.status >= 300:
            self.upstream.close()
        return response.status, dict(response.getheaders()), data

    def answer(self, status, headers, data, limit=None):
        headers = {name.lower(): value for name, value in headers.items()
                   if name.lower() not in ("transfer-encoding", "connection")}
        self.send_response_only(status)
        for name, value in {"content-length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data[:limit])

    def relay(self, body, limit=None):
        self.answer(*self.ask_minio(body), limit)

    def hang_up(self):
        self.close_connection = True


class Proxy:
    """Each method that makes a Rule takes its method, text, times and skip. The oldest rule wins.

    `requests` has the method and the decoded target of each request. `tls` is an SSLContext.
    """

    def __init__(self, minio, tls=None):
        self.minio, self.requests, self.connections = minio, [], []
        self._rules, self._lock = [], threading.Lock()
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Exchange)
        self._server.socket.listen(256)
        self._server.proxy = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True,
                                                  do_handshake_on_connect=False)
        self.port = self._server.server_port
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self.drop_connections()
        self.clear()

    def drop_connections(self):
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def clear(self):
        """End every rule."""
        for rule in self._rules:
            rule.release()

    def rule_for(self, method, target):
        with self._lock:
            self.requests.append((method, target))
            return next((rule for rule in self._rules if rule.takes(method, target)), None)

    def _add(self, act, method=None, text="", times=1, skip=0):
        rule = Rule(act, method, text, times, skip)
        self._rules.append(rule)
        return rule

    def answer(self, *which, status, body=b"", headers=None, **when):
        """Answer in MinIO's place."""
        def act(exchange, _):
            exchange.body()
            exchange.answer(status, headers or {}, body)
        return self._add(act, *which, **when)

    def refuse(self, *which, status=503, code="SlowDown", **when):
        return self.answer(*which, status=status, body=error_body(code), **when)

    def require(self, *which, header, status, body, **when):
        """Answer in MinIO's place unless the request has that header."""
        def act(exchange, _):
            data = exchange.body()
            if header in exchange.headers:
                exchange.relay(data)
            else:
                exchange.answer(status, {}, body)
        return self._add(act, *which, **when)

    def add_headers(self, *which, headers, **when):
        """Add to MinIO's answer."""
        def act(exchange, _):
            status, theirs, data = exchange.ask_minio(exchange.body())
            exchange.answer(status, theirs | headers, data)
        return self._add(act, *which, **when)

    def cut(self, *which, after=0, **when):
        """Hang up after so many bytes of the answer's body."""
        def act(exchange, _):
            exchange.relay(exchange.body(), after)
            exchange.hang_up()
        return self._add(act, *which, **when)

    def cut_request(self, *which, after=0, **when):
        """Hang up after so many bytes of the request's body. MinIO sees none of it."""
        def act(exchange, _):
            exchange.body(after)
            exchange.hang_up()
        return self._add(act, *which, **when)

    def lose_answer(self, *which, **when):
        """Hang up when MinIO has done what was asked."""
        def act(exchange, _):
            exchange.ask_minio(exchange.body())
            exchange.hang_up()
        return self._add(act, *which, **when)

    def damage(self, *which, **when):
        """Change the last byte of the request's body."""
        def act(exchange, _):
            body = exchange.body()
            exchange.relay(body[:-1] + bytes(byte ^ 1 for byte in body[-1:]))
        return self._add(act, *which, **when)

    def hold(self, *which, **when):
        """Keep the request from MinIO until the rule is released."""
        def act(exchange, rule):
            body = exchange.body()
            rule.released.wait()
            exchange.relay(body)
        return self._add(act, *which, **when)
