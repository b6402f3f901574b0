"""A stand-in for an OpenAI-compatible server on loopback, which can be told to misbehave."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image


class StandIn(ThreadingHTTPServer):
    """`respond` gets a request's JSON. It returns a text, or a status, a body and maybe headers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.respond, self.requests, self.keys = lambda request: "a thing", [], set()
        self.lock, self.open, self.most_open = threading.Lock(), 0, 0

    @property
    def options(self):
        return {"server.url": self.url, "server.model": "stand-in"}

    @property
    def arguments(self):
        return [f"{key}={value}" for key, value in self.options.items()]

    def handle_error(self, request, address):
        """A client that has timed out no longer listens."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(request)
            server.keys.add(self.headers["Authorization"])
            server.open += 1
            server.most_open = max(server.most_open, server.open)
        response = server.respond(request)
        with server.lock:
            server.open -= 1
        status, body, *headers = completion(response) if isinstance(response, str) else response
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(content), "Retry-After-Ms": 1}
        for name, value in (usual | dict(*headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def completion(text, ending="stop", logprobs=None, **message):
    choice = {"message": {"role": "assistant", "content": text} | message, "finish_reason": ending}
    return 200, {
        "choices": [choice | {"logprobs": logprobs and {"content": [{"logprob": p} for p in logprobs]}}]
    }


def prompt_of(request):
    content = request["messages"][0]["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def pictures_of(request):
    urls = (part["image_url"]["url"] for part in request["messages"][0]["content"] if "image_url" in part)
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


@pytest.fixture
def start_stand_in(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    started = []

    def start():
        started.append(server := StandIn())
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


@pytest.fixture
def stand_in(start_stand_in):
    return start_stand_in()
