"""An S3 server on loopback, and a proxy in front of it that can fail requests.

Import the fixtures that a test module needs: `from tests.s3 import s3, s3_server  # noqa: F401`.
"""

import http.client
import os
import threading
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

KEY_ID = "dummy-key-id"
SECRET = "dummy-secret-key"


class Proxy(ThreadingHTTPServer):
    """Forwards to the server, and logs (method, path, bytes sent).

    `fault(method, path)` may return a status to answer with, or "cut" to hang up halfway through the body.
    """

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.target, self.log, self.fault = port, [], lambda method, path: None


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline().split(b";")[0], 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        fault = self.server.fault(self.command, self.path)
        if isinstance(fault, int):
            status, headers, content = fault, {"Content-Length": "0"}, b""
        else:
            sent = {k: v for k, v in self.headers.items() if k.lower() not in ("expect", "transfer-encoding")}
            connection = http.client.HTTPConnection("127.0.0.1", self.server.target)
            connection.request(self.command, self.path, body, sent)
            answer = connection.getresponse()
            status, headers, content = answer.status, dict(answer.getheaders()), answer.read()
            connection.close()
        self.server.log.append((self.command, self.path, len(content)))
        self.send_response_only(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *args):
        pass


@dataclass
class Bucket:
    name: str
    client: object
    """boto3, straight to the server."""
    proxy: Proxy

    @property
    def url(self):
        return f"s3://{self.name}"

    def upload(self, path):
        """Copy a file or a folder into the bucket, and give its URL."""
        path = Path(path)
        for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
            key = file.relative_to(path.parent).as_posix()
            self.client.put_object(Bucket=self.name, Key=key, Body=file.read_bytes())
        return f"{self.url}/{path.name}"

    def stored(self):
        return [item["Key"] for item in self.client.list_objects_v2(Bucket=self.name).get("Contents", [])]


@pytest.fixture(scope="session")
def s3_server():
    """The port of moto's server."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A new bucket. The environment, which child processes inherit, leads to it through the proxy."""
    import boto3
    import s3fs

    proxy = Proxy(s3_server)
    threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.server_port}",
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{s3_server}")
    bucket = Bucket(f"test-{uuid.uuid4().hex}", client, proxy)
    client.create_bucket(Bucket=bucket.name)
    yield bucket
    proxy.shutdown()
    proxy.server_close()
