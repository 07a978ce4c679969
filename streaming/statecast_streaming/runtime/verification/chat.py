"""The verifier for `--verifier URL`: a vision-language model behind an OpenAI-compatible chat API."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any, Self

from statecast_streaming.core.language import VERBS, Change
from statecast_streaming.core.states.phases import END, TRANSITIONING
from statecast_streaming.core.verification.messages import PhaseProbabilities, Question, Verdict
from statecast_streaming.errors import InvalidInput, StatecastError, Unavailable
from statecast_streaming.runtime.chat_client import ChatClient, PromptTooLarge, RateLimited
from statecast_streaming.runtime.chat_parameters import LOGPROB_PARAMETERS, NO_REASONING_PARAMETERS
from statecast_streaming.runtime.chat_replies import ChatReply, IncompleteReply
from statecast_streaming.runtime.verification.chat_answers import PHASES_BY_WORD, parse_answer
from statecast_streaming.runtime.verification.chat_prompt import build_message
from statecast_streaming.runtime.verification.keyframes import select_keyframes
from statecast_streaming.runtime.verification.verifier import BufferedFrame, VerifierError
from statecast_streaming.settings import Settings

MAX_IMAGE_COUNT = 4
WORKER_COUNT = 4
# Long enough for a server that loads its model on the first request, and shorter than the queue's timeout.
TIMEOUT_SECONDS = 50
# After this long, a call starts no further question, so that many questions do not add up to the queue's timeout.
QUESTION_BUDGET_SECONDS = 20
MODEL_LIST_TIMEOUT_SECONDS = 10
# The core repeats a failed request later, so only a failure that took less than this is retried here, and only once.
MAX_RETRIED_FAILURE_SECONDS = 5
RETRY_DELAY_SECONDS = 0.5
MAX_LISTED_MODEL_COUNT = 20
UNDECIDED_PROBABILITIES = (1 / len(PHASES_BY_WORD),) * len(PHASES_BY_WORD)
MIN_TAUGHT_END_PROBABILITY = 0.5

log = logging.getLogger(__name__)


class ChatVerifier:
    """Asks for one chat completion for each question. Threads may share an instance."""

    accepts_any_text = True
    worker_count = WORKER_COUNT

    def __init__(self, url: str, model: str, api_key: str = "", *, timeout_seconds: float = TIMEOUT_SECONDS) -> None:
        self.name = model
        self._client = ChatClient(
            url,
            model,
            api_key,
            timeout_seconds=timeout_seconds,
            max_retries=0,
            extra_parameters=LOGPROB_PARAMETERS | NO_REASONING_PARAMETERS,
        )
        self._max_image_count = MAX_IMAGE_COUNT

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Raises `InvalidInput`. It contacts the server only if no model is named, to read its list of models."""
        model = settings.verifier_model or _find_only_model(settings.verifier, settings.verifier_key)
        return cls(settings.verifier, model, settings.verifier_key)

    def prepare_changes(self, changes: Sequence[Change]) -> None:
        """Do nothing, because the model reads the text with each request."""

    def verify(self, frames: Sequence[BufferedFrame], questions: Sequence[Question]) -> list[Verdict]:
        """Return a verdict on the whole instruction of each question that it has time for. Raises VerifierError.

        A reply that is no answer is an error, unless another question has an answer: then all phases are equally
        probable, so that one watch's text cannot stop the stream's other watches.
        """
        keyframes = select_keyframes(frames, MAX_IMAGE_COUNT)
        deadline = time.monotonic() + QUESTION_BUDGET_SECONDS
        verdicts: list[Verdict] = []
        reply_errors: list[str] = []
        for question in questions:
            has_answer = len(verdicts) > len(reply_errors)
            if has_answer and time.monotonic() > deadline:
                break
            try:
                probabilities = _limit_taught_end(self._answer_question(keyframes, question), question)
            except IncompleteReply as error:
                reply_errors.append(str(error))
                probabilities = UNDECIDED_PROBABILITIES
            except StatecastError as error:
                raise VerifierError(str(error)) from None
            verdicts.append(Verdict(probabilities, len(question.change.parts)))
        if reply_errors and len(reply_errors) == len(questions):
            raise VerifierError(reply_errors[0])
        return verdicts

    def close(self) -> None:
        """Close the pooled connections."""
        self._client.close()

    def _answer_question(self, keyframes: Sequence[BufferedFrame], question: Question) -> PhaseProbabilities:
        """Raises `IncompleteReply` if the reply is no answer, and another `StatecastError` if there is no reply."""
        reply = self._request_reply(keyframes, question)
        if probabilities := parse_answer(reply):
            return probabilities
        detail = self._client.format_detail(reply.text)
        raise IncompleteReply(f"{self.name} replied {detail}, which is not plainly one of {', '.join(PHASES_BY_WORD)}")

    def _request_reply(self, keyframes: Sequence[BufferedFrame], question: Question) -> ChatReply:
        """Halve the number of images until the server accepts it, and keep that limit for later requests."""
        image_limit = self._max_image_count
        while True:
            images = _select_images(keyframes, image_limit)
            try:
                reply = self._request_with_retry(build_message(images, question))
            except PromptTooLarge:
                if len(images) == 1:
                    raise
                image_limit = (len(images) + 1) // 2
                continue
            if image_limit < self._max_image_count:
                self._max_image_count = image_limit
                log.warning("The verifier %s refuses larger requests, so each has %d image(s)", self.name, image_limit)
            return reply

    def _request_with_retry(self, message: dict[str, Any]) -> ChatReply:
        start_time = time.monotonic()
        try:
            return self._client.request_reply([message])
        except Unavailable as error:
            if isinstance(error, RateLimited) or time.monotonic() - start_time > MAX_RETRIED_FAILURE_SECONDS:
                raise
        time.sleep(RETRY_DELAY_SECONDS)
        return self._client.request_reply([message])


def _find_only_model(url: str, api_key: str) -> str:
    with closing(ChatClient(url, "", api_key, timeout_seconds=MODEL_LIST_TIMEOUT_SECONDS, max_retries=0)) as client:
        try:
            models = client.list_models()
        except StatecastError as error:
            raise InvalidInput(f"cannot list the verifier's models, and --verifier-model names none: {error}") from None
        if len(models) == 1:
            return models[0]
        if not models:
            raise InvalidInput("the verifier's server lists no model; load one, or name it with --verifier-model")
        names = ", ".join(map(client.format_detail, sorted(models)[:MAX_LISTED_MODEL_COUNT]))
        ellipsis = ", ..." if len(models) > MAX_LISTED_MODEL_COUNT else ""
        raise InvalidInput(f"give --verifier-model one of the server's {len(models)} models: {names}{ellipsis}")


def _select_images(keyframes: Sequence[BufferedFrame], count: int) -> list[BufferedFrame]:
    """Return at most `count` frames: the earliest ones, which show the initial state, and the last."""
    return [*keyframes[:-1][: count - 1], keyframes[-1]]


def _limit_taught_end(probabilities: PhaseProbabilities, question: Question) -> PhaseProbabilities:
    """For a taught watch whose text is only a name, allow END only if the estimator agrees.

    The model has not seen the demonstrations, so alone it would confirm any finished action.
    """
    # The parser reads many names, such as "station 7", as a verb and an object.
    is_only_a_name = question.is_taught and question.change.verb not in VERBS
    estimate = question.estimator_probabilities
    if not is_only_a_name or estimate is None or estimate[END] >= MIN_TAUGHT_END_PROBABILITY:
        return probabilities
    limited_probabilities = list(probabilities)
    limited_probabilities[END] = min(probabilities[END], estimate[END])
    limited_probabilities[TRANSITIONING] += probabilities[END] - limited_probabilities[END]
    return tuple(limited_probabilities)
