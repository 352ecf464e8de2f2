"""A real MinIO on loopback, a client for it, and a proxy that makes it misbehave.

    bucket = minio.bucket()         # `minio` is a fixture.
    bucket.put("data/a", b"bytes")
    with Proxy(minio) as proxy, applied(environment(proxy.endpoint)):
        rule = proxy.refuse("GET", "data/a", times=3)
        ...                         # Start Weft, and read bucket.url("data/").
        assert rule.hits == 3
"""

import concurrent.futures
import contextlib
import functools
import hashlib
import hmac
import http.client
import itertools
import os
import socket
import subprocess
import time
import urllib.parse
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

from harness.processes import within
from harness.s3_proxy import Proxy  # noqa: F401

ACCESS_KEY, SECRET_KEY, REGION = "weft-tests", "not/a+real/secret", "us-east-1"
DOMAIN = "s3.invalid"  # MinIO takes BUCKET.s3.invalid for a virtual host.

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
MINIO = Path(os.environ.get("WEFT_MINIO") or _CACHE / "weft/minio/bin/minio")


@functools.cache
def _dead_end():
    """A port of our own that refuses every connection."""
    bound = socket.socket()
    bound.bind(("127.0.0.1", 0))
    return bound


def _isolated():
    """This process's variables, without any store's, and with no way off loopback for HTTP."""
    kept = {name: value for name, value in os.environ.items()
            if not name.upper().startswith(("AWS_", "MINIO_", "RCLONE_"))
            and not name.upper().endswith("_PROXY")}
    proxy = f"http://127.0.0.1:{_dead_end().getsockname()[1]}"
    return {**kept, "http_proxy": proxy, "https_proxy": proxy, "no_proxy": "127.0.0.1"}


def environment(endpoint, **changes):
    """All the variables of a process that uses this endpoint. A change to None unsets one."""
    variables = {
        **_isolated(), "AWS_ENDPOINT_URL": endpoint, "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull, "AWS_CONFIG_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true", **changes}
    return {name: str(value) for name, value in variables.items() if value is not None}


def applied(variables):
    """Within this block, every process that is started has these variables and no others."""
    return mock.patch.dict(os.environ, variables, clear=True)


def _quote(text, safe=""):
    return urllib.parse.quote(text, safe=safe)


def _sha256(data):
    return hashlib.sha256(data).hexdigest()


class Minio:
    """Keeps its objects and its log in the directory. `watch` is the watchdog's."""

    def __init__(self, directory, watch=lambda role, pid: None, settings=None):
        self.directory = Path(directory)
        self._settings = settings or {}  # More of its variables.
        self._names = itertools.count()
        self.directory.mkdir(parents=True, exist_ok=True)
        for _ in range(3):  # Someone else may take the port first.
            if self._start(watch):
                return
            self.stop()
        raise AssertionError(f"MinIO did not start:\n{(self.directory / 'log').read_text()}")

    def _start(self, watch):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        variables = {
            **_isolated(), "HOME": str(self.directory), "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off", "MINIO_DOMAIN": DOMAIN,
            "MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_SITE_REGION": REGION, **self._settings}
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{self.port}",
                 "--certs-dir", self.directory / "certs", self.directory / "data"],
                env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        watch("minio", self.process.pid)

        def serves():
            with contextlib.suppress(OSError, http.client.HTTPException):
                return self.request("GET", "/")[0].status == 200

        return (within(60, lambda: self.process.poll() is not None or serves(), interval=0.05)
                and self.process.poll() is None)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def request(self, method, path, query=None, body=b"", headers=None, service="s3"):
        """The response to a signed request, and its body."""
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        headers = dict(sorted({"host": f"127.0.0.1:{self.port}", "x-amz-date": now,
                               "x-amz-content-sha256": _sha256(body), **(headers or {})}.items()))
        path = _quote(path, "/")
        query = "&".join(f"{name}={_quote(value)}" for name, value in sorted((query or {}).items()))
        names, scope = ";".join(headers), f"{now[:8]}/{REGION}/{service}/aws4_request"
        canonical = "\n".join([method, path, query, *map(":".join, headers.items()), "", names,
                               headers["x-amz-content-sha256"]])
        key = f"AWS4{SECRET_KEY}".encode()
        for step in (*scope.split("/"),
                     f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{_sha256(canonical.encode())}"):
            key = hmac.digest(key, step.encode(), "sha256")
        headers["authorization"] = (f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/{scope},"
                                    f"SignedHeaders={names},Signature={key.hex()}")
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 60)) as link:
            link.request(method, f"{path}?{query}" if query else path, body, headers)
            response = link.getresponse()
            return response, response.read()

    def bucket(self):
        """A new, empty one."""
        bucket = Bucket(self, f"bucket-{next(self._names)}")
        bucket.call("PUT")
        return bucket

    def temporary_credentials(self):
        """Changes for environment(), with a session token."""
        response, body = self.request(
            "POST", "/", body=b"Action=AssumeRole&Version=2011-06-15", service="sts",
            headers={"content-type": "application/x-www-form-urlencoded"})
        assert response.status == 200, body
        found = ElementTree.fromstring(body)
        return {"AWS_ACCESS_KEY_ID": found.findtext(".//{*}AccessKeyId"),
                "AWS_SECRET_ACCESS_KEY": found.findtext(".//{*}SecretAccessKey"),
                "AWS_SESSION_TOKEN": found.findtext(".//{*}SessionToken")}


class Bucket:
    """Talks to MinIO directly, past any proxy, and shares no code with Weft."""

    def __init__(self, minio, name):
        self.minio, self.name = minio, name

    def url(self, key=""):
        return f"s3://{self.name}/{key}"

    def call(self, method, key="", also=(), **more):
        path = f"/{self.name}/{key}" if key else f"/{self.name}"
        response, body = self.minio.request(method, path, **more)
        assert response.status < 300 or response.status in also, (method, path, body)
        return response, body

    def put(self, key, data, metadata=None):
        """Returns the etag."""
        headers = {f"x-amz-meta-{name}": value for name, value in (metadata or {}).items()}
        return self.call("PUT", key, body=data, headers=headers)[0].headers["etag"].strip('"')

    def put_many(self, objects):
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(self.put, objects.keys(), objects.values()))

    def get(self, key):
        return self.call("GET", key)[1]

    def head(self, key):
        """The headers, by names in any case, or None if there is no such object."""
        response = self.call("HEAD", key, also=[404])[0]
        return None if response.status == 404 else response.headers

    def delete(self, key):
        self.call("DELETE", key)

    def list(self, prefix=""):
        """The size of each key."""
        sizes, query = {}, {"list-type": "2", "encoding-type": "url", "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self.call("GET", query=query)[1])
            for entry in page.iterfind("{*}Contents"):
                key = urllib.parse.unquote_plus(entry.findtext("{*}Key"))
                sizes[key] = int(entry.findtext("{*}Size"))
            if page.findtext("{*}IsTruncated") == "false":
                return sizes
            query["continuation-token"] = page.findtext("{*}NextContinuationToken")

    def uploads(self, key):
        """Counts the key's unfinished uploads. Without a key, MinIO lists those of all buckets."""
        page = ElementTree.fromstring(self.call("GET", query={"prefix": key, "uploads": ""})[1])
        return len(page.findall("{*}Upload"))
