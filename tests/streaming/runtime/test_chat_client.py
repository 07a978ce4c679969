import subprocess
import sys
import time
import traceback
from contextlib import closing
from dataclasses import replace

import pytest

from statecast_streaming.errors import InvalidInput, StatecastError, Unavailable
from statecast_streaming.runtime.chat_client import MAX_RETRIES, ChatClient
from statecast_streaming.runtime.chat_parameters import INITIAL_TOKEN_LIMIT, RAISED_TOKEN_LIMIT
from statecast_streaming.runtime.chat_replies import IncompleteReply
from statecast_streaming.runtime.chat_transport import MAX_RESPONSE_BYTES
from support.chat_server import Response, create_completion, create_error, start_chat_server

IMAGE_PART = {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,AAAA"}}
MESSAGES = [{"role": "user", "content": [{"type": "text", "text": "Is the drawer open?"}, IMAGE_PART]}]
REASONING_TOKEN_COUNT = 3000


@pytest.fixture
def server():
    with start_chat_server(lambda _: create_completion("done")) as server:
        yield server


@pytest.fixture(autouse=True)
def retry_delays(monkeypatch):
    """The delays, in seconds, that the client would have slept for."""
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    return delays


def complete_chat(url, api_key="", **options):
    with closing(ChatClient(url, "tiny", api_key, **options)) as client:
        return client.complete_chat(MESSAGES)


def get_parameters(request):
    return {name: value for name, value in request.body.items() if name not in ("model", "messages")}


def respond_as_vllm(body):
    """A reasoning model with a context of 8192 tokens, on a server that validates `reasoning_effort`."""
    limit = body.get("max_completion_tokens") or body.get("max_tokens") or 8000
    if body.get("reasoning_effort") == "none":
        return create_error(400, "Input should be 'low', 'medium' or 'high'")
    if limit > 8192:
        return create_error(400, f"This model's maximum context length is 8192 tokens. You requested {limit}.")
    if limit < REASONING_TOKEN_COUNT:
        return create_completion(None, "length", reasoning="before, or")
    return create_completion("\n\ndone", reasoning="before, or not")


def respond_as_llama_cpp(body):
    if body["max_tokens"] < REASONING_TOKEN_COUNT:
        return create_completion("<think>before, or", "length")
    return create_completion("<think>before, or not</think>\ndone")


def respond_as_ollama(body):
    """The context is too small for the reasoning, whatever the limit."""
    if body.get("reasoning_effort") != "none":
        return create_completion("", "length", reasoning="before, or")
    return create_completion("done")


def respond_as_openai(body):
    if "max_tokens" in body:
        return create_error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if "temperature" in body:
        return create_error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    if "reasoning_effort" in body:
        return create_error(400, "Unsupported value: 'reasoning_effort' does not support 'none' with this model.")
    if body["max_completion_tokens"] < REASONING_TOKEN_COUNT:
        return create_completion("", "length")
    return create_completion("done")


@pytest.mark.parametrize(
    ("create_response", "expected_parameters"),
    [
        (respond_as_vllm, {"temperature": 0}),
        (respond_as_llama_cpp, {"temperature": 0, "max_tokens": RAISED_TOKEN_LIMIT, "reasoning_effort": "none"}),
        (respond_as_ollama, {"temperature": 0, "max_tokens": RAISED_TOKEN_LIMIT, "reasoning_effort": "none"}),
        (respond_as_openai, {"max_completion_tokens": RAISED_TOKEN_LIMIT}),
    ],
)
def test_reasoning_model_answers_and_accepted_parameters_are_reused(server, create_response, expected_parameters):
    server.create_response = create_response
    with closing(ChatClient(server.url, "tiny")) as client:
        assert client.complete_chat(MESSAGES) == "done"
        server.requests.clear()
        assert client.complete_chat(MESSAGES) == "done"
    assert list(map(get_parameters, server.requests)) == [expected_parameters]


@pytest.mark.parametrize("suffix", ["", "/", "/chat/completions"])
def test_messages_are_sent_unchanged_in_one_request(server, suffix):
    assert complete_chat(server.url + suffix) == "done"
    (request,) = server.requests
    assert request.path == "/v1/chat/completions"
    assert request.body == {"model": "tiny", "messages": MESSAGES, "temperature": 0, "max_tokens": INITIAL_TOKEN_LIMIT}


@pytest.mark.parametrize(
    "response",
    [
        create_completion("done", reasoning_content="before"),
        create_completion("before</think> done"),
        create_completion("[THINK]before[/THINK]done"),
        create_completion("<|channel|>analysis<|message|>before<|end|><|channel|>final<|message|>done"),
        create_completion([{"type": "thinking", "thinking": "before"}, {"type": "text", "text": "done"}]),
    ],
)
def test_reasoning_is_removed(server, response):
    server.script = [response]
    assert complete_chat(server.url) == "done"


@pytest.mark.parametrize(
    ("response", "cause", "request_count"),
    [
        (create_completion(""), "empty", 1),
        (create_completion(None, reasoning="done"), "empty", 1),
        (create_completion("<think>done</think>\n"), "empty", 1),
        (create_completion("<think>done"), "empty", 1),
        (create_completion("do", "content_filter"), "content filter", 1),
        (create_completion("done, unless", "length"), "token limit", 2),
    ],
)
def test_incomplete_reply_is_an_error(server, response, cause, request_count):
    server.create_response = lambda _: response
    with pytest.raises(IncompleteReply, match=cause):
        complete_chat(server.url)
    assert len(server.requests) == request_count


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_sets_the_delay(server, retry_delays, status):
    server.script = [create_error(status, "busy", {"Retry-After": 37})]
    assert complete_chat(server.url) == "done"
    assert retry_delays == [37]


def test_excessive_retry_after_is_reported_without_a_retry(server):
    server.script = [create_error(429, "quota", {"Retry-After": 3600})]
    with pytest.raises(Unavailable, match=r"429: 'quota' \(Retry-After: '3600'\)"):
        complete_chat(server.url)
    assert len(server.requests) == 1


def test_dropped_connections_are_retried(server):
    server.script = [Response(None), Response(200, '{"choi', {"Content-Length": 100}), Response(None)]
    assert complete_chat(server.url) == "done"
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (Response(None), "no response from"),
        (Response(502, "bad gateway"), "502: 'bad gateway'"),
        (create_completion("x" * MAX_RESPONSE_BYTES), "exceeds"),
    ],
    ids=["dropped", "502", "oversized"],
)
def test_retries_are_bounded(server, response, cause):
    server.create_response = lambda _: response
    with pytest.raises(Unavailable, match=cause):
        complete_chat(server.url)
    assert len(server.requests) == MAX_RETRIES + 1


def test_timeout_covers_the_whole_response(server):
    server.script = [replace(create_completion("done"), seconds_per_byte=0.05)]
    with pytest.raises(Unavailable, match="timed out"):
        complete_chat(server.url, timeout_seconds=0.5, max_retries=0)


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (create_error(400, "At most 1 image(s) may be provided"), "400: 'At most 1 image"),
        (create_error(404, "no such\nmodel\x1b[2J"), r"404: 'no such\\nmodel\\x1b"),
        (Response(307, headers={"Location": "/elsewhere"}), "307"),
        (Response(200, "<html>"), "OpenAI-compatible"),
        (Response(200, '{"choices": []}'), "OpenAI-compatible"),
        (create_completion(5), "OpenAI-compatible"),
    ],
)
def test_permanent_failure_names_the_cause_without_a_retry(server, response, cause):
    server.script = [response]
    with pytest.raises(StatecastError, match=cause):
        complete_chat(server.url)
    assert len(server.requests) == 1


@pytest.mark.parametrize(("api_key", "expected_authorization"), [("", None), ("explicit\n", "Bearer explicit")])
def test_ambient_credentials_are_not_sent(server, monkeypatch, api_key, expected_authorization):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer ambient\nX-Api-Key: ambient")
    complete_chat(server.url, api_key)
    (request,) = server.requests
    assert request.headers["Authorization"] == expected_authorization
    assert "ambient" not in str(request.headers)


def test_proxy_variables_are_ignored(server, monkeypatch):
    with start_chat_server(lambda _: create_completion("proxied")) as proxy:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        assert complete_chat(server.url) == "done"
    assert proxy.requests == []


@pytest.mark.parametrize(
    ("userinfo", "query", "api_key", "expected_authorization"),
    [("", "", "s3cret", "Bearer s3cret"), ("me:s3cret@", "", "", "Basic bWU6czNjcmV0"), ("", "?key=s3cret", "", None)],
)
def test_credentials_are_sent_but_never_shown(server, userinfo, query, api_key, expected_authorization):
    server.script = [create_error(401, "incorrect key s3cret")]
    with pytest.raises(StatecastError, match="401: 'incorrect key") as failure:
        complete_chat(server.url.replace("//", f"//{userinfo}") + query, api_key)
    assert "s3cret" not in "".join(traceback.format_exception(failure.value))
    assert server.requests[0].headers["Authorization"] == expected_authorization
    assert server.requests[0].path == f"/v1/chat/completions{query}"


@pytest.mark.parametrize(
    ("url", "api_key", "cause"),
    [
        ("localhost:11434/v1", "", "http or https URL"),
        ("http://localhost:99999/v1", "", "http or https URL"),
        ("http://me:s3#cret@localhost/v1", "", "percent-encoded"),
        ("http://me:12/s3cret@localhost/v1", "", "percent-encoded"),
        ("http://localhost/v1", "s3\ncret", "printable ASCII"),
        ("http://me:s3cret@localhost/v1", "s3cret", "not both"),
    ],
)
def test_malformed_url_or_key_is_refused_without_quoting_it(url, api_key, cause):
    with pytest.raises(InvalidInput, match=cause) as failure:
        ChatClient(url, "tiny", api_key)
    assert "s3" not in "".join(traceback.format_exception(failure.value))


@pytest.mark.slow
def test_startup_does_not_import_openai_or_transformers():
    program = "import sys, statecast.main, statecast_training.data.mining.miner; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "statecast_training.data.mining.miner" in modules
    assert {"openai", "transformers"}.isdisjoint(modules)
