"""An OpenAI-compatible chat endpoint on loopback, which gives the same streamed reply to everything."""

import contextlib
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPLY = "The Moon raises one bulge of water on the near side of the Earth, and one on the far side."


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.respond("application/json", json.dumps({"data": [{"id": "qwen3"}]}))

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        chunk = {"choices": [{"delta": {"content": REPLY}, "finish_reason": "stop"}]}
        self.respond("text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")

    def respond(self, content_type: str, body: str) -> None:
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        """Keeps requests out of the test's report."""


@contextlib.contextmanager
def serve() -> Iterator[int]:
    """Serves until the `with` block ends, and gives the port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
