"""An OpenAI-compatible chat server on loopback, with scripted responses."""

import json
import math
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@dataclass
class Response:
    status: int | None
    """None closes the connection without a response."""
    body: str = ""
    headers: dict = field(default_factory=dict)
    seconds_per_byte: float = 0


def create_completion(content, finish_reason="stop", logprobs=None, **message_fields):
    message = {"role": "assistant", "content": content, **message_fields}
    choice = {"message": message, "finish_reason": finish_reason, "logprobs": logprobs}
    return Response(200, json.dumps({"choices": [choice]}))


def create_logprobs(*positions):
    """Each position maps tokens to probabilities, with the generated token first. A string is a certain token."""
    entries = []
    for position in positions:
        probabilities = {position: 1} if isinstance(position, str) else position
        top_logprobs = [{"token": token, "logprob": math.log(value)} for token, value in probabilities.items()]
        entries.append({**top_logprobs[0], "top_logprobs": top_logprobs})
    return {"content": entries}


def create_error(status, message, headers=None):
    error = {"message": message, "type": "invalid_request_error", "code": None}
    return Response(status, json.dumps({"error": error}), headers or {})


class ChatHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        models = [{"id": name, "object": "model"} for name in self.server.model_names]
        self.handle_api_request(None, lambda _: Response(200, json.dumps({"object": "list", "data": models})))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.handle_api_request(body, self.server.create_response)

    def handle_api_request(self, body, create_response):
        server = self.server
        server.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        response = server.script.pop(0) if server.script else create_response(body)
        if response.status is None:
            return
        content = response.body.encode()
        self.send_response(response.status)
        for name, value in ({"Content-Length": len(content)} | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        chunks = [bytes([byte]) for byte in content] if response.seconds_per_byte else [content]
        with suppress(ConnectionError):
            for chunk in chunks:
                self.wfile.write(chunk)
                server.stopped.wait(response.seconds_per_byte)

    def log_message(self, *_):
        pass


@contextmanager
def start_chat_server(create_response):
    """The server returns the responses in its `script` first, and then `create_response(request_body)`.

    It answers a GET request with the list of its `model_names`.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatHandler) as server:
        server.create_response = create_response
        server.script = []
        server.model_names = ["tiny"]
        server.requests = []
        server.stopped = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.stopped.set()
            server.shutdown()
            thread.join()
