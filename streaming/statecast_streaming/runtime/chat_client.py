"""The client for OpenAI-compatible chat APIs: OpenAI, vLLM, llama.cpp, Ollama and others.

Importing `openai` takes about a second, so import this module only where an endpoint is used.
"""

import json
import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import httpx2
import openai

from statecast_streaming.errors import StatecastError, Unavailable
from statecast_streaming.runtime.chat_parameters import (
    DEFAULT_PARAMETERS,
    Parameters,
    raise_token_limit,
    replace_refused_parameter,
)
from statecast_streaming.runtime.chat_replies import MALFORMED_JSON_ERRORS, ChatReply, IncompleteReply
from statecast_streaming.runtime.chat_transport import ChatEndpoint, ChatTransport

TIMEOUT_SECONDS = 120
CONNECT_TIMEOUT_SECONDS = 10
MAX_RETRIES = 6
MAX_ERROR_LENGTH = 200
# The errors of vLLM, llama.cpp and Ollama for a prompt that no change of parameters makes acceptable.
PROMPT_LIMIT = re.compile(
    r"at most \d+ image|too many images|only supports one image|maximum model length|available context size",
    re.IGNORECASE,
)


class PromptTooLarge(StatecastError):
    """The messages have more images or tokens than the server takes."""


class RateLimited(Unavailable):
    """The server asks for a delay before the next request."""


class ChatClient:
    """Requests chat completions from one model at one endpoint. Threads may share an instance.

    `url` is the API's base, such as `http://localhost:11434/v1`. Requests go only there, through no proxy or redirect,
    and carry no credentials except `api_key` or those in `url`. Each attempt has `timeout_seconds`. A timeout, a
    connection error or status 408, 409, 429 or 5xx is retried up to `max_retries` times, after the server's
    `Retry-After` (two minutes at most) or else with exponential backoff.

    `extra_parameters` are optional ones from `chat_parameters`. One that the server refuses is omitted from then on.
    """

    def __init__(
        self,
        url: str,
        model: str,
        api_key: str = "",
        *,
        timeout_seconds: float = TIMEOUT_SECONDS,
        max_retries: int = MAX_RETRIES,
        extra_parameters: Mapping[str, Any] | None = None,
    ) -> None:
        self._endpoint = ChatEndpoint.from_url(url, api_key)
        self._model = model
        self._client = openai.OpenAI(
            base_url=self._endpoint.base_url,
            api_key="unused",  # ChatTransport sets the Authorization header.
            default_query=self._endpoint.query,
            timeout=httpx2.Timeout(timeout_seconds, connect=min(timeout_seconds, CONNECT_TIMEOUT_SECONDS)),
            max_retries=max_retries,
            http_client=httpx2.Client(transport=ChatTransport(self._endpoint, timeout_seconds)),
        )
        # The optional parameters that the server last accepted.
        self._parameters: Mapping[str, Any] = {**DEFAULT_PARAMETERS, **(extra_parameters or {})}

    def complete_chat(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """Return the text of `request_reply`."""
        return self.request_reply(messages).text

    def request_reply(self, messages: Sequence[Mapping[str, Any]]) -> ChatReply:
        """Return the reply to `messages`. Its text is whole and not empty, and has no reasoning.

        `messages` are sent unchanged, and may have content parts such as `image_url`. Ollama silently drops the
        oldest messages that exceed its context, so put whatever the model must see in the last one.

        Raises `IncompleteReply` if the reply is empty or truncated, `PromptTooLarge` if `messages` exceed a limit,
        `Unavailable` once the retries are exhausted, and `StatecastError` for another refusal or a malformed response.
        """
        initial_parameters = self._parameters
        parameters = dict(initial_parameters)
        reply = self._request_with_fallback(messages, parameters)
        if reply.finish_reason == "length" and raise_token_limit(parameters):
            reply = self._request_with_fallback(messages, parameters)
        if parameters != initial_parameters:  # An unconditional write could undo another thread's.
            self._parameters = parameters
        source = f"{self._model} at {self._endpoint.base_url}"
        if reply.finish_reason == "length":
            raise IncompleteReply(f"the reply of {source} was truncated by the token limit or the context size")
        if reply.finish_reason == "content_filter":
            raise IncompleteReply(f"the reply of {source} was blocked by the server's content filter")
        if not reply.text:
            raise IncompleteReply(f"the reply of {source} is empty, or holds only reasoning")
        return reply

    def list_models(self) -> list[str]:
        """Return the names of the server's models. Raises `Unavailable` or `StatecastError`."""
        try:
            response = self._client.get("/models", cast_to=httpx2.Response)
        except openai.APIStatusError as error:
            raise self._create_status_error(error.response) from None
        except openai.APIConnectionError as error:
            raise self._create_connection_error(error) from None
        try:
            # Ollama's `data` is null when it has no model.
            return [str(model["id"]) for model in json.loads(response.content)["data"] or []]
        except MALFORMED_JSON_ERRORS:
            raise self._create_format_error(response, "list of models") from None

    def format_detail(self, text: str) -> str:
        """Quote a server's text on one line, without credentials."""
        return repr(self._endpoint.redact_secrets(text)[:MAX_ERROR_LENGTH])

    def close(self) -> None:
        """Close the pooled connections."""
        self._client.close()

    def _request_with_fallback(self, messages: Sequence[Mapping[str, Any]], parameters: Parameters) -> ChatReply:
        """Return the reply, which may be incomplete. `parameters` is updated to those that the server accepted."""
        while True:
            request = {"model": self._model, "messages": list(messages), **parameters}
            try:
                response = self._client.post("/chat/completions", body=request, cast_to=httpx2.Response)
            except openai.APIStatusError as error:
                error_text = error.response.text
                if PROMPT_LIMIT.search(error_text) or not replace_refused_parameter(
                    parameters, error.status_code, error_text
                ):
                    raise self._create_status_error(error.response) from None
            except openai.APIConnectionError as error:
                raise self._create_connection_error(error) from None
            else:
                return self._parse_response(response)

    def _parse_response(self, response: httpx2.Response) -> ChatReply:
        try:
            return ChatReply.from_choice(json.loads(response.content)["choices"][0])
        except MALFORMED_JSON_ERRORS:
            raise self._create_format_error(response, "chat completion") from None

    def _create_format_error(self, response: httpx2.Response, expected: str) -> StatecastError:
        detail = self.format_detail(response.text)
        return StatecastError(
            f"the response from {self._endpoint.base_url} is no OpenAI-compatible {expected}: {detail}"
        )

    def _create_connection_error(self, error: openai.APIConnectionError) -> Unavailable:
        cause = self.format_detail(str(error.__cause__ or error))
        return Unavailable(f"no response from {self._endpoint.base_url}: {cause}")

    def _create_status_error(self, response: httpx2.Response) -> StatecastError:
        try:
            detail = str(response.json()["error"]["message"])
        except MALFORMED_JSON_ERRORS:
            detail = response.text
        message = f"{self._endpoint.base_url} returned status {response.status_code}: {self.format_detail(detail)}"
        if retry_after := response.headers.get("Retry-After"):
            message += f" (Retry-After: {self.format_detail(retry_after)})"
        if response.status_code == HTTPStatus.TOO_MANY_REQUESTS or (retry_after and response.is_server_error):
            return RateLimited(message)
        exceeds_limit = PROMPT_LIMIT.search(detail) or "context length" in detail
        if exceeds_limit or response.status_code == HTTPStatus.CONTENT_TOO_LARGE:
            return PromptTooLarge(message)
        return Unavailable(message) if response.is_server_error else StatecastError(message)
