"""A mock of vLLM on the loopback interface. It streams scripted tokens and injects errors on request."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send_text(self, status_code, text=""):
        self.send_response(status_code)
        self.end_headers()
        self.wfile.write(text.encode())

    def send_event(self, **event):
        self.wfile.write(f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode())

    def do_GET(self):
        self.send_text(200, json.dumps({"data": [{"id": name} for name in ["base", *self.server.adapters]]}))

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.authorization = self.headers["Authorization"]
        with suppress(ConnectionError):
            if self.path == "/v1/completions":
                server.request_bodies.append(body)
                respond = server.responders.pop(0) if server.responders else Handler.send_completion
                respond(self, body)
            elif self.path != "/v1/load_lora_adapter" or not server.supports_adapters:
                self.send_text(404, "Not Found")
            elif body["lora_name"] in server.adapters:
                self.send_text(400, "already loaded")
            else:
                server.adapters[body["lora_name"]] = body["lora_path"]
                self.send_text(200, "Success")

    def send_completion(self, body):
        server = self.server
        token_ids = server.generate_tokens(body)
        self.send_text(200)
        for token_id in token_ids[: body["max_tokens"]]:
            choice = {"text": server.tokenizer.decode([token_id])}
            if server.returns_token_ids:
                choice |= {
                    "token_ids": [token_id],
                    "logprobs": {"token_logprobs": [server.get_logprob(body)]},
                }
            self.send_event(choices=[choice])
        finish_reason = "stop" if len(token_ids) < body["max_tokens"] else "length"
        self.send_event(choices=[{"text": "", "finish_reason": finish_reason}])
        self.wfile.write(b"data: [DONE]\n\n")


class MockServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, tokenizer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.tokenizer = tokenizer
        self.generate_tokens = lambda body: body["prompt"]
        self.get_logprob = lambda body: -1.0
        self.returns_token_ids = self.supports_adapters = True
        self.responders = []  # each replaces `Handler.send_completion` for one request
        self.request_bodies, self.adapters = [], {}


@contextmanager
def run_mock_server(tokenizer):
    with MockServer(tokenizer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
