"""The S3 client, against MinIO and through a proxy that misbehaves."""

import contextlib
import email.utils
import errno
import json
import os
import ssl
import subprocess
import time

import pytest

from harness import s3
from harness.cluster import PROGRAM
from harness.files import assert_bytes
from harness.processes import run
from harness.s3_proxy import error_body

MIB = 1 << 20
ODD_KEYS = ["a b", "a+b", "100%", "%41", "x=1&y?z#w", "naïve/日本語/🙂", "<&>\"'", " edge ",
            "tab\tbell\a", "line\nfeed", "~*:;,@$![]", "dots.../.x"]


class Client:
    """Drives the program s3_calls. Errors come as OSError."""

    def __init__(self, process, file):
        self._process, self._file = process, file
        self.retries = 0

    def tell(self, line):
        print(line, file=self._process.stdin, flush=True)

    def begin(self, name, url, data=b"", **more):
        self._file.write_bytes(data)
        self.tell(json.dumps({"name": name, "url": url, "file": str(self._file), **more}))

    def result(self):
        line = json.loads(self._process.stdout.readline())
        self.retries = line["retries"]
        if "errno" in line:
            assert s3.SECRET_KEY not in line["cause"]
            raise OSError(line["errno"], line["cause"])
        return line["value"]

    def __call__(self, *arguments, **more):
        self.begin(*arguments, **more)
        return self.result()

    def get(self, url, size, **more):
        self("get", url, size=size, **more)
        return self._file.read_bytes()

    def upload(self, url, *parts, **more):
        """All but the completion, whose arguments it returns."""
        upload = self("create_upload", url, **more)
        return {**upload, "parts": [self("upload_part", data=data, number=number, **upload)
                                    for number, data in enumerate(parts, 1)]}


@contextlib.contextmanager
def fails(code, words=""):
    with pytest.raises(OSError) as caught:
        yield caught
    assert caught.value.errno == code and words in caught.value.strerror, caught.value


@pytest.fixture
def bucket(minio):
    return minio.bucket()


@pytest.fixture
def proxy(minio):
    with s3.Proxy(minio) as made:
        yield made


@pytest.fixture
def connect(proxy, scratch):
    with contextlib.ExitStack() as made:
        def make(endpoint=proxy.endpoint, anonymous=False, backoff_ms=1, stall_ms=30000, **changes):
            process = made.enter_context(subprocess.Popen(
                [PROGRAM.with_name("s3_calls")], env=s3.environment(endpoint, **changes),
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
            client = Client(process, scratch / f"bytes-{process.pid}")
            client.tell(json.dumps({"anonymous": anonymous, "attempts": 4,
                                    "backoff_ms": backoff_ms, "stall_ms": stall_ms}))
            client.result()
            return client

        yield make


@pytest.fixture
def client(connect):
    return connect()


def test_objects_go_and_come_back_over_one_connection(client, bucket, proxy):
    for size in (0, 1, MIB + 3):
        data, url = os.urandom(size), bucket.url(f"{size}")
        metadata = {"mode": "0644", "note": "two  spaces"}
        etag = client("put", url, data, metadata=metadata)
        assert_bytes(bucket.get(f"{size}"), data)
        found = client("head", url)
        assert (found["size"], found["etag"], found["metadata"]) == (size, etag, metadata)
        assert abs(found["modified"] - time.time()) < 600
        assert_bytes(client.get(url, size, etag=etag), data)
    assert client.get(url, 1000, offset=77) == data[77:1077]
    for offset in (size - 1, size):
        with fails(errno.ERANGE):
            client.get(url, 2, offset=offset)
    assert client.retries == 0
    assert len(proxy.connections) <= 2  # The refused range has cost one.

    for _ in range(2):
        client("remove", url)
    with fails(errno.EINVAL, "a key has"):
        client("remove", bucket.url())
    with fails(errno.EINVAL, "cannot be a header"):
        client("put", url, metadata={"a": "b\r\nx-amz-acl: public-read"})
    assert bucket.list() == {"0": 0, "1": 1}


def test_odd_keys_are_signed_stored_and_listed_in_pages(client, bucket):
    prefix = "p +%é/"
    keys = sorted(prefix + key for key in ODD_KEYS)
    etags = {key: client("put", bucket.url(key), key.encode()) for key in keys}
    bucket.put("q", b"outside")
    assert bucket.list(prefix) == {key: len(key.encode()) for key in keys}

    pages = [client("list", bucket.url(prefix), limit=5)]
    while pages[-1]["next"]:
        pages.append(client("list", bucket.url(prefix), limit=5, next=pages[-1]["next"]))
    listed = [each for page in pages for each in page["objects"]]
    assert len(pages) == 3 and [each["key"] for each in listed] == keys
    for each in listed:
        assert each["etag"] == etags[each["key"]]
        assert client.get(bucket.url(each["key"]), each["size"]) == each["key"].encode()
    assert client("list", bucket.url(), delimiter="/")["prefixes"] == [prefix]
    rest = client("list", bucket.url(prefix), start_after=keys[3])["objects"]
    assert [each["key"] for each in rest] == keys[4:]


@pytest.mark.parametrize("key", ["a/../b", "./b", "a//b"])
def test_a_key_is_never_taken_for_a_path(client, bucket, proxy, key):
    # MinIO cannot hold these. That it says so, and not that the signature is wrong, is the test.
    with fails(errno.EINVAL, "Invalid"):
        client("put", bucket.url(key), b"x")
    assert proxy.requests == [("PUT", f"/{bucket.name}/{key}")] and not bucket.list()


def test_a_multipart_upload_outlasts_a_fault_at_each_step(client, bucket, proxy):
    parts = [os.urandom(5 * MIB), b"tail"]
    rules = [proxy.refuse("POST", "uploads"), proxy.cut_request("PUT", after=MIB),
             proxy.damage("PUT"), proxy.refuse("PUT", "partNumber=2", times=3),
             proxy.refuse("POST", "uploadId", status=200, code="InternalError"),
             proxy.answer("POST", "uploadId", status=200, body=b"   "),
             proxy.lose_answer("POST", "uploadId")]
    upload = client.upload(bucket.url("big"), *parts, metadata={"a": "b"})
    etag = client("complete", **upload, absent=True)
    assert all(rule.hits for rule in rules)
    assert client("complete", **upload) == client("complete", **upload, absent=True) == etag
    assert bucket.head("big")["etag"] == f'"{etag}"' and bucket.head("big")["x-amz-meta-a"] == "b"
    assert_bytes(bucket.get("big"), b"".join(parts))


def test_an_aborted_upload_leaves_nothing(client, bucket):
    upload = client.upload(bucket.url("key"), b"part")
    assert bucket.uploads("key") == 1
    with fails(errno.EINVAL, "10000"):
        client("upload_part", number=10001, **upload)
    for _ in range(2):
        client("abort", **upload)
    with fails(errno.ENOENT, "aborted"):
        client("complete", **upload)
    assert bucket.uploads("key") == 0 and not bucket.list()


@pytest.mark.parametrize("multipart", [False, True])
def test_a_write_never_replaces_what_someone_else_wrote(client, bucket, proxy, multipart):
    def begin(**condition):
        if multipart:
            client.begin("complete", **client.upload(bucket.url("key"), b"ours"), **condition)
        else:
            client.begin("put", bucket.url("key"), b"ours", **condition)

    condition = {"absent": True}
    for code, theirs in (errno.EEXIST, b"theirs"), (errno.ESTALE, b"theirs again"):
        held = proxy.hold("POST", "uploadId") if multipart else proxy.hold("PUT")
        begin(**condition)
        held.wait()
        etag = bucket.put("key", theirs)
        held.release()
        with fails(code, bucket.url("key")):
            client.result()
        assert bucket.get("key") == theirs
        condition = {"etag": etag}

    lost = proxy.lose_answer("POST", "uploadId") if multipart else proxy.lose_answer("PUT")
    begin(**condition)
    assert f'"{client.result()}"' == bucket.head("key")["etag"]
    assert lost.hits == 1 and bucket.get("key") == b"ours"


def test_a_download_resumes_for_as_long_as_it_gains(client, bucket, proxy):
    data = os.urandom(MIB)
    bucket.put("key", data)
    cuts = proxy.cut("GET", after=100_000, times=None)
    assert_bytes(client.get(bucket.url("key"), MIB - 5, offset=5), data[5:])
    assert cuts.hits == 11
    cuts.remove()
    proxy.cut("GET", after=1, times=None)
    with fails(errno.EAGAIN, "cut"):
        client.get(bucket.url("key"), MIB)


def test_a_download_never_mixes_two_versions(client, bucket, proxy):
    etag = bucket.put("key", bytes(1000))
    proxy.cut("GET", after=500)
    held = proxy.hold("GET")
    client.begin("get", bucket.url("key"), size=1000)
    held.wait()
    bucket.put("key", b"x" * 1000)
    held.release()
    with fails(errno.ESTALE, "changed"):
        client.result()
    bucket.delete("key")
    for size in (0, 1000):
        with fails(errno.ESTALE, "deleted"):
            client.get(bucket.url("key"), size, etag=etag)


def test_retries_and_answers_are_bounded(connect, client, bucket, proxy):
    busy = proxy.refuse(times=None)
    with fails(errno.EAGAIN, f"SlowDown); gave up on {proxy.endpoint} after 4 attempts"):
        client("list", bucket.url())
    assert busy.hits == 4
    busy.remove()
    proxy.answer(status=200, body=bytes(9 * MIB))
    with fails(errno.EPROTO, "larger than"):
        client("list", bucket.url())
    proxy.hold(times=None)
    with fails(errno.EAGAIN, "silent"):
        connect(stall_ms=50)("list", bucket.url())


@pytest.mark.parametrize("status, code", [
    (400, "KMS.ThrottlingException"), (400, "RequestLimitExceeded"), (200, "SomethingNew"),
    (307, "TemporaryRedirect")])
def test_a_refusal_that_will_pass_costs_a_retry(client, bucket, proxy, status, code):
    proxy.refuse("GET", status=status, code=code)
    assert client("list", bucket.url())["objects"] == [] and client.retries == 1


def test_an_answer_with_status_200_may_be_broken_or_a_refusal(client, bucket, proxy):
    proxy.answer("GET", status=200, body=b"<ListBucketResult><Contents><Key>ke")
    proxy.answer("POST", "uploads", status=200, body=b"")
    assert client("list", bucket.url())["objects"] == []
    upload = client.upload(bucket.url("key"), b"part")
    assert client.retries == 2

    for number, code in (errno.EACCES, "AccessDenied"), (errno.EINVAL, "InvalidPart"):
        # AWS sends blanks while it joins the parts.
        proxy.answer("POST", status=200, body=b" \n <?xml version='1.0'?>\n" + error_body(code))
        with fails(number, code):
            client("complete", **upload)
    proxy.answer("GET", status=200, body=b"<html><br>", headers={"content-type": "text/html"})
    with fails(errno.EPROTO, "S3 service"):
        client("list", bucket.url())
    assert client.retries == 2


def test_a_conflict_ends_an_upload_but_not_a_put(client, bucket, proxy):
    conflict = {"status": 409, "code": "ConditionalRequestConflict"}
    proxy.refuse("PUT", **conflict)
    etag = client("put", bucket.url("key"), b"first", absent=True)
    upload = client.upload(bucket.url("key"), b"second")
    rule = proxy.refuse("POST", times=None, **conflict)
    with fails(errno.ESTALE, "someone else"):
        client("complete", **upload, etag=etag)
    assert rule.hits == 1 and bucket.get("key") == b"first"


def test_a_dead_kept_connection_is_replaced(client, bucket, proxy):
    client("put", bucket.url("key"), b"first")
    proxy.drop_connections()
    client("put", bucket.url("key"), b"second")
    assert bucket.get("key") == b"second"


@pytest.mark.parametrize("fault", ["hold", "refuse"])
def test_cancelling_ends_a_wait(connect, bucket, proxy, fault):
    client = connect(backoff_ms=10_000, stall_ms=1_000_000)
    rule = getattr(proxy, fault)(times=None)
    client.begin("head", bucket.url("key"))
    rule.wait()
    client.tell("cancel")
    with fails(errno.ECANCELED):
        client.result()
    assert rule.hits == 1


@pytest.mark.parametrize("call", ["head", "put"])
def test_errors_name_their_cause(connect, minio, bucket, call):
    def attempt(url, **changes):
        connect(minio.endpoint, **changes)(call, url, bytes(4 * MIB))

    with fails(errno.ENXIO, "s3://absent/key: there is no such bucket"):
        attempt("s3://absent/key")
    with fails(errno.EACCES, "the secret key is wrong"):
        attempt(bucket.url("key"), AWS_SECRET_ACCESS_KEY="wrong")
    with fails(errno.EACCES, "does not know the access key"):
        attempt(bucket.url("key"), AWS_ACCESS_KEY_ID="nobody")
    with fails(errno.EACCES, "there are no S3 credentials"):
        attempt(bucket.url("key"), AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
    with fails(errno.EACCES, "anonymous"):
        attempt(bucket.url("key"), anonymous=True)


def test_a_large_body_that_is_refused_still_gets_its_cause(connect, minio, bucket):
    client, data = connect(minio.endpoint), bytes(16 * MIB)
    upload = client.upload(bucket.url("key"))
    client("abort", **upload)
    with fails(errno.ENOENT, "aborted"):
        client("upload_part", data=data, number=1, **upload)
    bucket.put("key", b"theirs")
    for code, condition in (errno.EEXIST, {"absent": True}), (errno.ESTALE, {"etag": "0" * 32}):
        with fails(code):
            client("put", bucket.url("key"), data, **condition)


def test_a_bare_404_is_not_taken_for_a_missing_object(client, bucket, proxy):
    proxy.answer("HEAD", status=404, times=None)  # As AWS answers.
    with fails(errno.ENOENT, "no such object"):
        client("head", bucket.url("key"))
    with fails(errno.ENXIO):
        client("head", "s3://absent/key")
    proxy.answer("GET", status=404, body=b"<html>Not Found</html>")
    with fails(errno.EPROTO, "S3 service"):
        client("head", bucket.url("key"))


def test_a_public_bucket_needs_no_credentials(connect, bucket, proxy):
    bucket.call("PUT", query={"policy": ""}, body=json.dumps({
        "Version": "2012-10-17",
        "Statement": [{"Effect": "Allow", "Principal": "*",
                       "Resource": f"arn:aws:s3:::{bucket.name}/*",
                       "Action": ["s3:GetObject", "s3:PutObject"]}]}).encode())
    client = connect(anonymous=True, AWS_SECRET_ACCESS_KEY="wrong")
    proxy.damage("PUT")
    client("put", bucket.url("key"), b"public")
    assert client.get(bucket.url("key"), 6) == b"public" and client.retries == 1


def test_refused_credentials_are_read_again(connect, minio, bucket, scratch):
    file = scratch / "credentials"
    file.write_text("[job]\naws_access_key_id = old\naws_secret_access_key = old-secret\n")
    client = connect(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None, AWS_PROFILE="job",
                     AWS_SHARED_CREDENTIALS_FILE=file)
    with fails(errno.EACCES, f"[job] in {file}"):
        client("list", bucket.url())
    lines = [f"{name} = {value}" for name, value in minio.temporary_credentials().items()]
    file.write_bytes("\r\n".join(["\ufeff[job] # renewed", *lines]).encode())
    client("put", bucket.url("key"), b"by token")
    assert bucket.get("key") == b"by token"


def test_the_region_and_the_time_are_learned(connect, bucket, proxy):
    bucket.put("key", b"x")
    for call in ("head", "put"):
        client = connect(AWS_REGION="eu-north-1")
        for _ in range(2):
            client(call, bucket.url("key"))
            assert client.retries == 1

    # The client believes the proxy's time, until MinIO refuses that and gives its own.
    proxy.answer(status=403, body=error_body("RequestTimeTooSkewed"),
                 headers={"date": email.utils.formatdate(time.time() + 7200, usegmt=True)})
    client("list", bucket.url())
    assert client.retries == 3


@pytest.mark.parametrize("status, code", [
    (301, "PermanentRedirect"), (307, "TemporaryRedirect"),
    (400, "IllegalLocationConstraintException")])
@pytest.mark.parametrize("named", [True, False])
def test_a_redirect_gives_the_region_and_is_not_followed(connect, bucket, proxy, status, code,
                                                         named):
    region = {"x-amz-bucket-region": s3.REGION}
    proxy.answer("GET", status=status, body=error_body(code),
                 headers={"location": f"{proxy.endpoint}/elsewhere", **(region if named else {})})
    proxy.answer("HEAD", status=403, headers=region)
    client = connect(AWS_REGION="af-south-1")
    client("list", bucket.url())
    assert client.retries == 1  # MinIO would refuse the old region, at the cost of another.
    assert [method for method, _ in proxy.requests] == (
        ["GET", "GET"] if named else ["GET", "HEAD", "GET"])


def test_a_directory_bucket_is_refused_unasked(client, proxy):
    with fails(errno.EINVAL, "directory bucket"):
        client("list", "s3://fast--use1-az4--x-s3/")
    assert not proxy.requests


def test_a_bucket_with_object_lock_gets_the_md5_that_it_asks_for(connect, bucket, proxy):
    words = ("Content-MD5 OR x-amz-checksum- HTTP header is required for Put Object requests with "
             "Object Lock parameters")
    proxy.require("PUT", header="content-md5", status=400,
                  body=error_body("InvalidRequest", words), times=None)
    client = connect()
    for data in (b"", os.urandom(MIB)):
        client("put", bucket.url("whole"), data)
        assert_bytes(bucket.get("whole"), data)
    assert client.retries == 1

    client = connect()
    client("complete", **client.upload(bucket.url("parts"), b"part"))
    assert bucket.get("parts") == b"part"


def test_a_bucket_can_be_a_virtual_host(connect, bucket, proxy, scratch):
    (scratch / "config").write_text("[default]\ns3 =\n  addressing_style = virtual\n")
    client = connect(f"http://{s3.DOMAIN}", http_proxy=proxy.endpoint,
                     AWS_CONFIG_FILE=scratch / "config")
    client("put", bucket.url("key"), b"x")
    assert proxy.requests == [("PUT", "/key")]
    assert [each["key"] for each in client("list", bucket.url())["objects"]] == ["key"]


def test_tls_trusts_only_the_given_authority(connect, minio, bucket, scratch):
    key, certificate = scratch / "key.pem", scratch / "certificate.pem"
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc",
        "-subj", "/CN=store", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key,
        "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with s3.Proxy(minio, tls) as secure:
        for code, bundle in (errno.EPROTO, None), (errno.EINVAL, scratch / "absent"):
            with fails(code, "AWS_CA_BUNDLE"):
                connect(secure.endpoint, AWS_CA_BUNDLE=bundle)("list", bucket.url())
        assert not secure.requests
        client, data = connect(secure.endpoint, AWS_CA_BUNDLE=certificate), os.urandom(MIB)
        client("put", bucket.url("key"), data)
        assert_bytes(client.get(bucket.url("key"), MIB), data)
