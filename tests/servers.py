"""Scripted HTTP servers on loopback."""

import json
import socket
import threading
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class _Server(ThreadingHTTPServer):
    """Accepts as many connections at once as a judge's client opens."""

    request_queue_size = 256


@contextmanager
def serving(reply):
    """Yields the address of a server. `reply(path, body)` gives the JSON to answer with, or (status, JSON)."""

    class Handler(BaseHTTPRequestHandler):
        """Answers each POST with what `reply` gives."""

        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = json.loads(body) if body.startswith(b"{") else {}
            status = HTTPStatus.OK
            answer = reply(self.path, request)
            if isinstance(answer, tuple):
                status, answer = answer
            text = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(text))
            self.send_header("Retry-After-Ms", 5)  # So that a test of retries does not wait.
            self.end_headers()
            self.wfile.write(text)

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def completion(content, finish_reason="stop", **message):
    """A chat completion with one choice. Content that is not text is sent as JSON."""
    if content is not None and not isinstance(content, str):
        content = json.dumps(content)
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"total_tokens": 100}}


class ScriptedJudge:
    """Answers as a sound judge would on the fixtures, and keeps each request as (question, prompt, request).

    `script[question](request, answer)` may return another answer, a whole completion, or (status, JSON).
    """

    def __init__(self, **script):
        self.script = script
        self.requests = []

    def __call__(self, path, request):
        question = request["response_format"]["json_schema"]["name"]
        prompt = request["messages"][1]["content"]
        self.requests.append((question, prompt, request))
        answer = {"reason": "Scripted."} | _sound_answer(question, prompt)
        if question in self.script:
            answer = self.script[question](request, answer)
        if isinstance(answer, tuple) or "choices" in answer:
            return answer
        return completion(answer)

    def prompts(self, question):
        return [prompt for asked, prompt, _ in self.requests if asked == question]


def _sound_answer(question, prompt):
    _, _, after_tag = prompt.partition("<session>\n")
    quoted, _, _ = after_tag.partition("\n</session>")
    messages = [json.loads(line) for line in quoted.splitlines()]
    complaints = [message["n"] for message in messages if message.get("content", "").startswith("No, ")]
    complaint = min(complaints, default=None)
    first_turn = min((message["n"] for message in messages if message["role"] == "assistant"), default=0)

    if "w3" in prompt:
        wanted, evidence = "Answer about the W-3.", [1]
    elif "hits" in prompt:
        wanted, evidence = "Index hits as a list.", [0]
    else:
        wanted, evidence = "Use a table.", [0]

    answers = {
        "screening": {"difficulty": 4, "follow_up": bool(complaint), "dissatisfaction": "none"},
        "outcome": {"outcome": "success"},
        # It calls every preference "stated", which the later checks must catch.
        "requirement": {"complaint": complaint, "requirement": wanted, "basis": "stated", "evidence": evidence},
        "blame": {"turns": [first_turn]},
        "tool_error": {"verdict": "avoidable", "requirement": wanted, "evidence": []},
        "evidence": {"knowable": "Use a table." not in prompt},
        "hint": {"hints": [wanted, f"Take care. {wanted}", "The user will complain."], "faulty_span": "W-2"},
        "claims": {"supported": "will complain" not in prompt},
    }
    return answers.get(question, {})


def _openai_error(message):
    return 400, {"error": {"message": message, "type": "invalid_request_error"}}


def like_openai_reasoning(reply):
    """Refuses what OpenAI's reasoning models do, one field at a time, and passes the rest to `reply`."""
    known = {"model", "messages", "tools", "response_format", "seed", "max_completion_tokens"}

    def strict(path, request):
        if "max_tokens" in request:
            return _openai_error("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if "temperature" in request:
            return _openai_error("Unsupported value: 'temperature' does not support 0 with this model.")
        if unknown := request.keys() - known:
            return _openai_error(f"Unknown parameter: '{min(unknown)}'.")
        return reply(path, request)

    return strict


def like_gemini(reply):
    """Refuses every field that Gemini's endpoint does not know, all at once, and passes the rest to `reply`."""
    known = {"model", "messages", "tools", "response_format", "temperature", "top_p", "max_tokens"}

    def strict(path, request):
        said = [f'Invalid JSON payload received. Unknown name "{name}".' for name in sorted(request.keys() - known)]
        if said:
            return 400, [{"error": {"code": 400, "message": "\n".join(said), "status": "INVALID_ARGUMENT"}}]
        return reply(path, request)

    return strict
