"""Real S3 and PostgreSQL servers on loopback, and a proxy that spoils what passes through it.

PYTEST_DONT_REWRITE: test modules import this before they name it as a plugin.
"""

import http.client
import http.server
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest

HOST, BUCKET = "127.0.0.1", "evals"
KEY, SECRET = "test-key", "test-secret"
PASSWORD = "Zq7marker@/%x"  # with what a URL must escape


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def until(condition, seconds=60, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(pause)
    return found


def request(port, method, path, body=None, headers=None):
    connection = http.client.HTTPConnection(HOST, port, timeout=30)
    try:
        connection.request(method, path, body, headers or {})
        reply = connection.getresponse()
        return reply.status, reply.getheaders(), reply.read()
    finally:
        connection.close()


class Seaweed:
    """SeaweedFS, with its S3 gateway as a process of its own so that it can be stopped and started quickly."""

    def __init__(self, folder):
        self.folder, self.ports = folder, free_ports(8)
        self.port = self.ports[6]
        self.identities = folder / "identities.json"
        user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        self.identities.write_text(json.dumps({"identities": [user]}))
        self.cluster = self.gateway = None

    def _run(self, *arguments):
        with (self.folder / "log").open("ab") as log:
            frugal = os.environ | {"GOGC": "400", "GOMAXPROCS": "1"}  # fewer collections, and no thread that spins
            return subprocess.Popen(["weed", *arguments], cwd=self.folder, env=frugal, stdout=log, stderr=log)

    def start_cluster(self):
        names = [f"-{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        self.cluster = self._run(
            *("server", f"-ip={HOST}", f"-ip.bind={HOST}", f"-dir={self.folder}", "-filer", "-master.telemetry=false"),
            *("-master.peers=none", "-master.volumeSizeLimitMB=64"),
            *("-volume.max=32", "-volume.minFreeSpace=10MiB", f"-filer.localSocket={self.folder}/filer.sock"),
            *(f"{name}={port}" for name, port in zip(names, self.ports, strict=False)),
        )
        until(lambda: self._answers(self.cluster, self.ports[4], "POST", f"/buckets/{BUCKET}/", 201))

    def start(self):
        self.gateway = self._run(
            *("s3", f"-ip.bind={HOST}", f"-port={self.port}", f"-port.grpc={self.ports[7]}", "-port.iceberg=0"),
            *(f"-filer={HOST}:{self.ports[4]}.{self.ports[5]}", f"-config={self.identities}"),
            f"-localSocket={self.folder}/s3.sock",
        )
        until(lambda: self._answers(self.gateway, self.port, "GET", "/status", 200))

    def objects(self, prefix=None):
        """The bucket, reached without the product."""
        from obstore.store import S3Store

        keys = {"access_key_id": KEY, "secret_access_key": SECRET, "endpoint": f"http://{HOST}:{self.port}"}
        return S3Store(BUCKET, prefix=prefix, config=keys, client_options={"allow_http": True})

    def warm_up(self):
        """Once it has a volume, a new cluster holds writes up for a quarter of a minute."""
        for name in ("first", "second", "third"):
            self.objects().put(name, b"x")

    def _answers(self, process, port, method, path, status):
        assert process.poll() is None, (self.folder / "log").read_text()[-2000:]
        try:
            return request(port, method, path)[0] == status
        except OSError:
            return False

    def stop(self):
        self.gateway.kill()
        self.gateway.wait()

    def close(self):
        for process in filter(None, (self.gateway, self.cluster)):
            process.kill()
            process.wait()
        for part, port in zip(("master", "volume", "filer"), self.ports[1::2], strict=False):
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)  # no option moves these


@pytest.fixture(scope="module")  # an idle cluster is not free
def seaweed():
    pytest.importorskip("obstore")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on the path")
    with tempfile.TemporaryDirectory() as folder:
        server = Seaweed(Path(folder))
        try:
            server.start_cluster()
            server.start()
            server.warm_up()
            yield server
        finally:
            server.close()


@pytest.fixture
def s3(seaweed, monkeypatch):
    """An empty store on S3, which every command of the test uses. Returns its URL."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    url = f"s3://{BUCKET}/team/{os.urandom(4).hex()}"
    settings = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": f"http://{HOST}:{seaweed.port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": HOST,
        "EVAL_PIPELINE_STORE": url,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    return url


@contextmanager
def proxy(handle):
    """Yields its URL. `handle(method, path, headers, body)` returns a status, headers and a body, as `request` does."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, content = handle(self.command, self.path, dict(self.headers), body)
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128

    with Server((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def postgres():
    """The URL of a server that asks for a password."""
    pytest.importorskip("dagster_postgres")
    initdb = shutil.which("initdb") or next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    if not initdb:
        pytest.skip("PostgreSQL's `initdb` is not on the path")
    programs, (port,) = Path(initdb).resolve().parent, free_ports(1)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        Path(folder, "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            options["user"] = "nobody"
            for path in (folder, Path(folder, "password")):
                shutil.chown(path, "nobody")
        setup = ["-D", "data", "-U", "dagster", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        subprocess.run([programs / "initdb", *setup, "--no-locale"], check=True, **options)
        serve = [programs / "postgres", "-D", "data", "-h", HOST, "-p", str(port), "-k", "", "-F"]
        with subprocess.Popen(serve, stderr=subprocess.DEVNULL, **options) as server:
            try:
                until(lambda: subprocess.call([programs / "pg_isready", "-q", "-h", HOST, "-p", str(port)]) == 0)
                yield f"postgresql://dagster:{quote(PASSWORD, safe='')}@{HOST}:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)
