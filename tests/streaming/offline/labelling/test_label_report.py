import re

from statecast_streaming.offline.labelling.label_report import (
    MAX_DECIDED_CARD_COUNT,
    MAX_LISTED_COUNT,
    MAX_UNDECIDED_CARD_COUNT,
    render_label_report,
)
from support.labellers import create_label

IMAGES = {"before_jpeg": b"before", "after_jpeg": b"after"}


def get_card_titles(page):
    return re.findall("<h3>(.*?)</h3>", page)


def test_the_least_certain_come_first_and_a_missing_video_has_no_card():
    labels = [
        create_label(file="certain", confidence=0.9, offset=61.5, **IMAGES),
        create_label(file="missing.mp4", outcome="cannot_tell"),
        create_label(episode_index=0, outcome="not_done", confidence=0.6, **IMAGES),
        create_label(file="undecided", outcome="cannot_tell", **IMAGES),
    ]
    page = render_label_report("data", labels).decode()
    assert get_card_titles(page) == ["undecided", "Episode 0", "certain"]
    assert re.findall('src="data:image/jpeg;base64,(.*?)"', page) == ["YmVmb3Jl", "YWZ0ZXI="] * 3
    for text in ("<b>missing.mp4", "done at 1:01.5", "60% sure"):
        assert text in page
    assert "Not on this page" not in page


def test_all_text_is_escaped():
    text = "<script>\udcff"
    labels = [
        create_label(file=text, watch=text, reason=text, **IMAGES),
        create_label(file=text, watch=text, reason=text, episode_index=1, **IMAGES),
        create_label(file=text, watch=text, reason=text, outcome="cannot_tell"),
    ]
    page = render_label_report(text, labels).decode()
    assert "&lt;script&gt;" in page
    assert "<script" not in page


def test_a_large_run_gives_a_bounded_page_that_counts_what_it_omits():
    decided_count = MAX_DECIDED_CARD_COUNT + 750
    undecided_count = MAX_UNDECIDED_CARD_COUNT + MAX_LISTED_COUNT + 7
    labels = [
        create_label(file=str(index), watch=f"watch {index}", confidence=index / decided_count, **IMAGES)
        for index in reversed(range(decided_count))
    ]
    labels += [create_label(outcome="cannot_tell", **IMAGES)] * undecided_count
    page = " ".join(render_label_report("data", labels).decode().split())
    assert get_card_titles(page) == ["a.mp4"] * MAX_UNDECIDED_CARD_COUNT + list(map(str, range(MAX_DECIDED_CARD_COUNT)))
    assert "750 with a confidence of at least 25%, and 7 more" in page
    assert "all other watches" in page
