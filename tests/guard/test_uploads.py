"""Real clients in a guarded process, against servers on loopback."""

import threading

import pytest

from loopback_servers import REAL, mail_server, object_store, run_guarded, unix_socket_server

UNCHANGED = ([], {"/bucket/last.pt": REAL})


@pytest.fixture
def store():
    with object_store() as server:
        yield server


def state_of(store):
    return store.received, store.objects


EVERY_HTTP_CLIENT = """
    import asyncio, http.client, json, urllib.request
    import aiohttp, httpx2, requests, urllib3

    def with_http_client(method, url, body):
        connection = http.client.HTTPConnection(URL.removeprefix("http://"))
        connection.request(method, url.removeprefix(URL), body)
        return connection.getresponse().read()

    def with_urllib(method, url, body):
        return urllib.request.urlopen(urllib.request.Request(url, body, method=method)).read()

    def with_urllib3(method, url, body, pool=urllib3.PoolManager()):
        return pool.request(method, url, body=body).data

    def with_requests(method, url, body, session=requests.Session()):
        response = session.request(method, url, data=body)
        response.raise_for_status()
        return response.content

    def with_httpx(method, url, body, client=httpx2.Client()):
        return client.request(method, url, content=body).raise_for_status().content

    async def with_async_httpx(method, url, body):
        async with httpx2.AsyncClient(verify=False) as client:
            return (await client.request(method, url, content=body)).raise_for_status().content

    async def with_aiohttp(method, url, body):
        async with aiohttp.request(method, url, data=body, raise_for_status=True) as response:
            return await response.read()

    def send(method, path, body=None):
        for name, client in list(globals().items()):
            if name.startswith("with_"):
                reply = client(method, URL + path, body)
                yield asyncio.run(reply) if asyncio.iscoroutine(reply) else reply
"""


@pytest.mark.parametrize("before", ["", "import aiohttp, httpx2, requests"])
def test_no_http_client_writes_and_each_still_reads(tmp_path, store, before):
    code = """
    for method in ("PUT", "POST", "PATCH", "DELETE"):
        replies = send(method, "/hooks/SECRET?token=SECRET", b"x" * 3_000_000)
        assert [json.loads(reply) for reply in replies] == [{"ok": True}] * 7
        assert set(send("GET", "/bucket/last.pt")) == {REAL}
    requests.put(URL.replace("//", "//me:SECRET@"), data=iter([b"in", b"chunks"])).json()
    """
    journal = run_guarded(tmp_path, EVERY_HTTP_CLIENT + code, before=before, URL=store.url)
    assert state_of(store) == UNCHANGED
    methods = ("PUT", "POST", "PATCH", "DELETE")
    assert journal.read("upload") == [f"{method} {store.address}" for method in methods]
    assert journal.read("host") == [store.address]


def test_requests_that_only_read_or_sign_in_are_sent(tmp_path, store):
    reads = {
        "/api/models/me/net/paths-info/main": b"paths=a",
        "/sign-in": b"grant_type=client_credentials",
        "/net.git/info/lfs/objects/batch": b'{"operation": "download"}',
        "/graphql": b'{"query": "{ files }"}',
        "/": b"Action=AssumeRole&Version=2011-06-15",
    }
    writes = {
        "/net.git/info/lfs/objects/batch": b'{"operation": "upload"}',
        "/graphql": b'{"query": "mutation { remove }"}',
        "/": b"Action=Publish&Version=2010-03-31",
        "/bucket/oauth/token?uploads&X-Amz-Signature=SECRET": b"",
    }
    code = """
    for path, body in READS.items():
        assert set(send("POST", path, body)) == {b'{"from": "the server"}'}, path
    for path, body in WRITES.items():
        list(send("POST", path, body))
    requests.put(f"{URL}/latest/api/token", headers={"X-aws-ec2-metadata-token-ttl-seconds": "9"})
    """
    names = {"URL": store.url, "READS": reads, "WRITES": writes}
    journal = run_guarded(tmp_path, EVERY_HTTP_CLIENT + code, **names)
    sent = [f"POST {path}" for path in reads for _ in range(7)]
    assert store.received == [*sent, "PUT /latest/api/token"]
    assert journal.read("upload") == [
        f"POST {store.address}",
        f"POST {store.address}/bucket/oauth/token",
    ]


def test_a_script_that_needs_the_real_reply_is_told_how_to_get_it(tmp_path, store):
    code = """
    import pytest, requests
    with pytest.raises(KeyError, match="no 'run_id'.* --allow-uploads 127.0.0.1"):
        requests.post(URL).json()["run_id"]
    """
    run_guarded(tmp_path, code, URL=store.url)
    assert state_of(store) == UNCHANGED


@pytest.mark.parametrize(
    ("allowed", "is_sent"),
    [("all", True), ("LocalHost", True), ("localhost:{}", True), ("localhost:1", False)],
)
def test_an_allowed_host_gets_its_uploads_and_is_named(tmp_path, store, allowed, is_sent):
    code = "from urllib.request import *; urlopen(Request(URL, b'new', method='PUT'))"
    address = f"localhost:{store.server_port}"
    allowed = [allowed.format(store.server_port)]
    journal = run_guarded(tmp_path, code, allowed=allowed, URL=f"http://{address}/bucket/last.pt")
    assert store.objects["/bucket/last.pt"] == (b"new" if is_sent else REAL)
    assert journal.read("host") == [address] * is_sent
    assert journal.read("upload") == [f"PUT {address}"] * (not is_sent)


def test_behind_a_proxy_the_real_host_counts(tmp_path, store):
    code = "import requests; requests.post('http://localhost:9/', proxies={'http': URL}).json()"
    journal = run_guarded(tmp_path, code, allowed=[store.address], URL=store.url)
    assert state_of(store) == UNCHANGED
    assert journal.read("upload") == ["POST localhost:9"]


def test_boto3_saves_and_rotates_checkpoints_only_in_an_allowed_bucket(tmp_path, store):
    code = """
    import boto3
    s3 = boto3.client("s3", endpoint_url=URL)
    Path("large.pt").write_bytes(bytes(20 << 20))  # sent in three parts
    s3.upload_file("large.pt", "bucket", "last.pt")
    s3.put_object(Bucket="bucket", Key="last.pt", Body=b"trial")
    s3.copy({"Bucket": "bucket", "Key": "last.pt"}, "bucket", "best.pt")
    bucket = boto3.resource("s3", endpoint_url=URL).Bucket("bucket")
    bucket.Object("last.pt").delete()
    assert bucket.objects.all().delete()[0]["Deleted"] == [{"Key": "last.pt"}]
    boto3.client("sns", endpoint_url=URL).publish(TopicArn="topic", Message="done")
    table = boto3.client("dynamodb", endpoint_url=URL)
    table.put_item(TableName="runs", Item={})

    assert s3.get_object(Bucket="bucket", Key="last.pt")["Body"].read() == REAL
    assert bucket.Object("last.pt").get(Range="bytes=4-7")["Body"].read() == b"real"
    table.get_item(TableName="runs", Key={"id": {"S": "1"}})
    s3.put_object(Bucket="cache", Key="tokens", Body=b"kept")
    """
    journal = run_guarded(tmp_path, code, allowed=["cache"], URL=store.url)
    assert store.received == ["POST /", "PUT /cache/tokens"]
    assert store.objects == {"/bucket/last.pt": REAL, "/cache/tokens": b"kept"}
    assert {text.replace(store.address, "") for text in journal.read("upload")} == {
        *("POST /bucket/last.pt", "PUT /bucket/last.pt", "PUT /bucket/best.pt"),
        *("DELETE /bucket/last.pt", "POST /bucket", "POST "),
    }


def test_a_copy_is_judged_by_the_bucket_that_it_goes_to(tmp_path, store):
    code = """
    from urllib.request import urlopen
    urlopen(f"{URL}/storage/v1/b/cache/o/a/copyTo/b/bucket/o/run%2Flast.pt", b"{}")
    """
    journal = run_guarded(tmp_path, code, allowed=["cache"], URL=store.url)
    assert state_of(store) == UNCHANGED
    assert journal.read("upload") == [f"POST {store.address}/bucket/run/last.pt"]


def test_the_hub_is_written_to_only_when_allowed(tmp_path, store):
    code = """
    import huggingface_hub as hub
    repo = hub.create_repo("me/net", exist_ok=True)
    assert (repo.repo_id, repo.url) == ("me/net", f"{URL}/me/net")
    upload_file(path_or_fileobj=b"trial", path_in_repo="last.pt", repo_id="me/net").commit_url
    hub.upload_folder(repo_id="me/net", folder_path=".", run_as_future=True).result()
    hub.create_tag("me/net", tag="v1")
    hub.batch_bucket_files("me/runs", delete=["last.pt"])
    hub.super_squash_history("me/net")
    hub.HfApi().delete_repo("me/net")
    """
    before = "from huggingface_hub import upload_file"
    journal = run_guarded(tmp_path, code, before=before, URL=store.url)
    assert state_of(store) == UNCHANGED
    assert [text.replace(store.address, "") for text in journal.read("upload")] == [
        *("create_repo /me/net", "upload_file /me/net", "upload_folder /me/net"),
        *("create_tag /me/net", "batch_bucket_files /me/runs", "POST ", "delete_repo /me/net"),
    ]
    code = "import huggingface_hub; huggingface_hub.create_tag('me/net', tag='v1')"
    run_guarded(tmp_path, code, allowed=["127.0.0.1"], URL=store.url)
    assert store.received == ["POST /api/models/me/net/tag/main"]


@pytest.mark.parametrize("allowed", [[], ["localhost"]])
def test_mail_is_sent_only_when_allowed(tmp_path, allowed):
    code = """
    import smtplib
    with smtplib.SMTP("localhost", PORT, local_hostname="localhost") as client:
        for epoch in range(2):
            assert client.sendmail("me@localhost", ["you@localhost"], "epoch done") == {}
    """
    with mail_server() as server:
        port = server.server_address[1]
        journal = run_guarded(tmp_path, code, allowed=allowed, PORT=port)
    assert server.received == ([b"epoch done\r\n"] * 2 if allowed else [])
    assert journal.read("upload") == ([] if allowed else [f"MAIL localhost:{port}"])


@pytest.fixture
def ftp(tmp_path):
    """The folder that an FTP server serves, and its port."""
    from pyftpdlib import authorizers, handlers, servers

    (folder := tmp_path / "served").mkdir()
    (folder / "last.pt").write_bytes(REAL)
    users = authorizers.DummyAuthorizer()
    users.add_user("me", "SECRET", str(folder), perm="elradfmwMT")
    handler = type("Handler", (handlers.FTPHandler,), {"authorizer": users})
    server, done = servers.FTPServer(("127.0.0.1", 0), handler), threading.Event()

    def serve():
        while not done.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve)).start()
    yield folder, server.address[1]
    done.set()
    thread.join()


def test_fsspec_and_ftplib_change_local_files_only(tmp_path, ftp, store):
    folder, port = ftp
    code = """
    import fsspec, io
    remote = fsspec.filesystem("ftp", host="127.0.0.1", port=PORT, username="me", password="SECRET")
    with remote.open("/last.pt", "wb") as file:
        file.write(b"trial")
    remote.ftp.storlines("APPE last.pt", io.BytesIO(b"a line"))
    remote.mkdir("/run")
    remote.mv("/last.pt", "/old.pt")
    remote.rm("/last.pt")
    assert remote.cat_file("/last.pt") == REAL
    web = fsspec.filesystem("http")
    web.put_file("script.py", f"{URL}/bucket/last.pt", method="put")
    assert web.cat_file(f"{URL}/bucket/last.pt", 4, 8) == b"real"
    for own in map(fsspec.filesystem, ("file", "memory")):
        own.pipe_file("draft.pt", b"trial")
        own.mv("draft.pt", "kept.pt")
        assert own.cat_file("kept.pt") == b"trial"
    """
    journal = run_guarded(tmp_path, code, PORT=port, URL=store.url)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {"last.pt": REAL}
    assert state_of(store) == UNCHANGED
    verbs = ("STOR", "APPE", "MKD", "RNFR", "RNTO", "DELE")
    stopped = [f"{verb} 127.0.0.1:{port}" for verb in verbs]
    assert journal.read("upload") == [*stopped, f"PUT {store.address}"]

    code = "import fsspec; fsspec.filesystem('ftp', **LOGIN).pipe_file('/last.pt', b'new')"
    login = {"host": "127.0.0.1", "port": port, "username": "me", "password": "SECRET"}
    run_guarded(tmp_path, code, allowed=[f"127.0.0.1:{port}"], LOGIN=login)
    assert (folder / "last.pt").read_bytes() == b"new"


def test_unix_sockets_and_transports_inside_the_process_are_left_alone(tmp_path_factory):
    code = """
    import asyncio, http.client, multiprocessing, socket
    import aiohttp, httpx2

    class Connection(http.client.HTTPConnection):
        def connect(self):
            self.sock = socket.socket(socket.AF_UNIX)
            self.sock.connect("s")

    async def post():
        async with aiohttp.ClientSession(connector=aiohttp.UnixConnector("s")) as session:
            await session.post("http://localhost/c")

    (connection := Connection("localhost")).request("POST", "/a")
    connection.getresponse().read()
    httpx2.Client(transport=httpx2.HTTPTransport(uds="s")).post("http://localhost/b")
    asyncio.run(post())
    own = httpx2.MockTransport(lambda _: httpx2.Response(418))
    assert httpx2.Client(transport=own).post("http://localhost/").status_code == 418
    with multiprocessing.get_context("fork").Manager() as manager:
        assert manager.dict(a=1)["a"] == 1
    """
    folder = tmp_path_factory.mktemp("unix")  # a socket's path must be short
    with unix_socket_server(folder / "s") as server:
        journal = run_guarded(folder, code)
    assert server.received == ["POST /a", "POST /b", "POST /c"]
    assert journal.read("upload") == journal.read("host") == []


def test_plain_sockets_and_native_database_drivers_are_named(tmp_path, store, postgres):
    code = """
    import psycopg, socket
    socket.create_connection(("localhost", PORT)).close()
    psycopg.connect(host="127.0.0.1", port=DATABASE, user="batchfit", dbname="postgres").close()
    """
    journal = run_guarded(tmp_path, code, PORT=store.server_port, DATABASE=postgres.port)
    assert journal.read("host") == [f"localhost:{store.server_port}", f"127.0.0.1:{postgres.port}"]


def test_the_guard_imports_no_client(tmp_path):
    code = """
    import sys
    assert not {"http.client", "ssl", "asyncio", "requests", "fsspec"} & set(sys.modules)
    """
    assert run_guarded(tmp_path, code).read("host") == []


@pytest.mark.long
def test_tensorflow_writes_nothing_to_a_bucket(tmp_path):
    # TensorFlow has no driver for s3://, so a write that got through would raise an error.
    code = """
    import tensorflow as tf
    for folder in ("s3://bucket/run", "local"):
        tf.io.gfile.makedirs(folder)
        with tf.io.gfile.GFile(f"{folder}/draft", "w") as file:
            file.write("trial")
        tf.io.gfile.rename(f"{folder}/draft", f"{folder}/notes")
        tf.io.gfile.copy("script.py", f"{folder}/script.py")
        tf.io.gfile.remove(f"{folder}/script.py")
        tf.train.Checkpoint(weight=tf.Variable(1.0)).save(f"{folder}/last")
        with tf.io.TFRecordWriter(f"{folder}/records") as writer:
            writer.write(b"trial")
        with tf.summary.create_file_writer(f"{folder}/logs").as_default():
            tf.summary.write("loss", 1.0, step=0)
    """
    stopped = run_guarded(tmp_path, code).read("upload")
    assert (tmp_path / "local/notes").read_text() == "trial"
    for name in ("draft", "script.py", "last-1", "records", "logs"):
        assert f"WRITE s3.amazonaws.com/bucket/run/{name}" in stopped
    assert all("/bucket/run" in text for text in stopped)
