"""A chat server on loopback that answers from a script, and remembers what it was asked."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any, NamedTuple

import pytest
from huggingface_hub.constants import HF_HOME

KEY = "sk-only-for-the-tests-4f9a"


class Response(NamedTuple):
    status: int
    body: Any
    headers: tuple = (("retry-after-ms", "1"),)


def completion(content, finish_reason="stop", refusal=None):
    choice = {"message": {"role": "assistant", "content": content, "refusal": refusal}, "finish_reason": finish_reason}
    return Response(200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 7}})


def failure(status, message="failed"):
    return Response(status, {"error": {"message": message}})


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else content[-1]["text"]


class ChatServer(ThreadingHTTPServer):
    """`script` takes a request's messages, and returns a reply's text or a `Response`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = lambda _: "A red dress."
        self.requests = []

    def answer_in_turn(self, *answers):
        remaining = iter(answers)
        self.script = lambda _: next(remaining)

    def prompts(self):
        return [text_of(request["messages"][-1]) for request in self.requests]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request | {"authorization": self.headers["authorization"]})
        answer = self.server.script(request["messages"])
        status, body, headers = completion(answer) if isinstance(answer, str) else answer
        self.send_response(status)
        for name, value in [("content-type", "application/json"), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def chat_server(tmp_path, monkeypatch):
    """The environment names it, and the cache of replies is empty."""
    with ChatServer() as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("HF_HOME", HF_HOME)  # which would move along
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield server
        server.shutdown()
