import pytest

from statecast_streaming.core.states.phases import BACKGROUND, END, INITIAL, TRANSITIONING
from statecast_streaming.runtime.chat_replies import ChatReply
from statecast_streaming.runtime.verification.chat_answers import FIXED_CONFIDENCE, parse_answer
from support.chat_server import create_logprobs


def parse_choice(content, logprobs=None):
    return parse_answer(ChatReply.from_choice({"message": {"content": content}, "logprobs": logprobs}))


@pytest.mark.parametrize(
    ("content", "expected_phase"),
    [
        ("absent", BACKGROUND),
        ("Before.", INITIAL),
        ("during, since it is not done", TRANSITIONING),
        (" DONE", END),
        ("**Done**\n\nThe drawer is not closed any more.", END),
        ('Answer: "done"', END),
        ("<|begin_of_box|>done<|end_of_box|>", END),
        ("done - the cup is no longer on the table", END),
        ("<think>not done?</think>\ndone", END),
        ("<think>done</think>before", INITIAL),
    ],
)
def test_first_word_has_the_fixed_confidence(content, expected_phase):
    probabilities = parse_choice(content)
    assert probabilities[expected_phase] == FIXED_CONFIDENCE
    assert sum(probabilities) == pytest.approx(1)


@pytest.mark.parametrize(
    "content",
    [
        "not done",
        "Not yet done.",
        "undone",
        "doneness is unclear",
        "~~done~~",
        "yes",
        "The task is done",
        "Done? No.",
        "**Done:** no",
        "done: false",
        "done or during",
        "done/during",
        "Done, but not completely",
        "Done isn't correct",
        "Done. Not really.",
        "完成",
    ],
)
def test_other_and_retracted_replies_are_no_answer(content):
    assert parse_choice(content, create_logprobs(content)) is None


@pytest.mark.parametrize(
    ("content", "positions", "expected_probabilities"),
    [
        ("done", [{"done": 0.5, " Done": 0.2, "during": 0.2, "before": 0.1}], (0, 0.1, 0.2, 0.7)),
        ("done", [{"\u0120done": 0.6, "\u2581abs": 0.4}], (0.4, 0, 0, 0.6)),
        ("Done", [{"D": 0.8, "Be": 0.2}, {"one": 0.75, "uring": 0.25}], (0, 0.2, 0.2, 0.6)),
        ("**done**", [{"**": 0.5, "before": 0.5}, {"done": 0.9, "dur": 0.1}, "**"], (0, 0, 0.1, 0.9)),
        ("done", [{"done": 0.4, "**": 0.5, "during": 0.1}], (0, 0, 0.2, 0.8)),
        ("done", [{"done": 0.4, "not": 0.3, "d": 0.15}], (0.2, 0.2, 0.2, 0.4)),
        ("done", [{"done": 0.7}], (0.1, 0.1, 0.1, 0.7)),
        ("done", ["<think>", "done", "</think>", "\n", {"done": 0.6, "during": 0.4}, "<|im_end|>"], (0, 0, 0.4, 0.6)),
        ("done. It is done", [{"done": 0.6, "during": 0.4}, ". It is", " done"], (0, 0, 0.4, 0.6)),
    ],
)
def test_log_probabilities_are_summed_by_word(content, positions, expected_probabilities):
    assert parse_choice(content, create_logprobs(*positions)) == pytest.approx(expected_probabilities)


@pytest.mark.parametrize(
    "logprobs",
    [
        {"content": None},
        {"content": []},
        {"content": [{"token": "done"}]},
        {"content": [{"token": "done", "logprob": float("nan")}]},
        {"content": [{"token": "done", "logprob": -9999.0}]},
        create_logprobs({"token_id:42": 0.5}),
        "text",
    ],
)
def test_unusable_log_probabilities_give_the_fixed_confidence(logprobs):
    assert parse_choice("done", logprobs)[END] == FIXED_CONFIDENCE
