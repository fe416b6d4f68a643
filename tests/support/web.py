"""Small HTTP servers: scripted ones, and a proxy that records requests and injects faults."""

import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx

HANG_UP = object()
KEPT_HEADERS = ("content-type", "location", "range", "etag", "x-goog-hash")


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.body)


@contextmanager
def answering(answer):
    """`answer` takes a request and gives (status, body) or (status, body, headers), or HANG_UP."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = answer(Request(self.command, self.path, dict(self.headers), body))
            if reply is HANG_UP:
                return
            status, body, headers = (*reply, {})[:3]
            if isinstance(body, dict):
                body, headers = json.dumps(body).encode(), {"Content-Type": "application/json"} | headers
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def forward(request, url):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request(request.method, request.target, request.body, request.headers)
    reply = connection.getresponse()
    kept = {name: value for name, value in reply.getheaders() if name.lower() in KEPT_HEADERS}
    return reply.status, reply.read(), kept


def forward_to_prefect(request, url):
    request.headers |= {"Accept-Encoding": "identity", "Content-Length": str(len(request.body))}
    return forward(request, url)


class Slack:
    """Takes the messages, after first giving whatever replies it has been told to."""

    def __init__(self):
        self.messages = []
        self.replies = []

    def __call__(self, request):
        if self.replies:
            return self.replies.pop(0)
        self.messages.append(request.json)
        return 200, b"ok"

    @property
    def texts(self):
        return ["\n".join(block["text"]["text"] for block in message["blocks"]) for message in self.messages]


class PrefectApi(httpx.Client):
    """Like Prefect's own client, it tries again while the server's SQLite is busy."""

    def __init__(self, url):
        super().__init__(base_url=url, timeout=60)

    def request(self, *arguments, **options):
        for _ in range(20):
            if (reply := super().request(*arguments, **options)).status_code != 503:
                break
            time.sleep(0.3)
        assert reply.is_success, reply.text
        return reply
