"""The optional parameters of a chat completion, and their replacements for servers that refuse them."""

from http import HTTPStatus
from typing import Any

# Both limits count reasoning tokens. The second applies once a reply has been truncated at the first.
INITIAL_TOKEN_LIMIT = 1024
RAISED_TOKEN_LIMIT = 16384
TOKEN_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
# Ollama ignores `max_completion_tokens`, so the first request has `max_tokens`.
DEFAULT_PARAMETERS = {"temperature": 0, "max_tokens": INITIAL_TOKEN_LIMIT}
NO_REASONING_PARAMETERS = {"reasoning_effort": "none"}
# Servers allow up to 20 alternatives, but send them for every reasoning token too, and a response's size is limited.
LOGPROB_PARAMETERS = {"logprobs": True, "top_logprobs": 5}

type Parameters = dict[str, Any]


def raise_token_limit(parameters: Parameters) -> bool:
    """Raise the limit and ask for no reasoning. Return False, with no change, if the limit is not the initial one."""
    for name in TOKEN_LIMIT_NAMES:
        if parameters.get(name) == INITIAL_TOKEN_LIMIT:
            parameters[name] = RAISED_TOKEN_LIMIT
            parameters.update(NO_REASONING_PARAMETERS)
            return True
    return False


def replace_refused_parameter(parameters: Parameters, status_code: int, error_text: str) -> bool:
    """Replace or remove the optional parameter that an error response refuses. Return False if it refuses none."""
    # OpenAI refuses log-probabilities with status 403 for some models.
    if "logprobs" in parameters and "logprobs" in error_text:
        for name in LOGPROB_PARAMETERS:
            del parameters[name]
        return True
    if status_code not in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_CONTENT):
        return False
    # A refusal of `reasoning_effort`, or of a limit that exceeds the context, does not always name the parameter.
    candidate_names = [name for name in parameters if name in error_text]
    if "context length" in error_text:
        candidate_names += TOKEN_LIMIT_NAMES
    candidate_names += NO_REASONING_PARAMETERS
    refused_name = next((name for name in candidate_names if name in parameters), None)
    if refused_name is None:
        return False
    refused_value = parameters.pop(refused_name)
    if refused_name == "max_tokens":
        parameters["max_completion_tokens"] = refused_value
    return True
