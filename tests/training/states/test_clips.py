import pytest

from statecast_streaming.errors import InvalidInput
from statecast_training.states.clips import read_clips


@pytest.mark.parametrize(
    ("row", "expected_cause"),
    [
        ("a.mp4,open box,finished,1,2", "kind is 'finished'"),
        ("b.mp4,open box,change,1,2", "no file"),
        ("a.mp4,open box,change,2,1", "must come before"),
        ("a.mp4,open box,change,soon,2", "starts is 'soon'"),
        ("a.mp4,open,change,1,2", "a verb and an object"),
        ("a.mp4,open box,change,1,2,10,20,300,200", "fractions"),
    ],
)
def test_invalid_label_is_reported_with_its_line_and_cause(tmp_path, row, expected_cause):
    (tmp_path / "a.mp4").touch()
    (tmp_path / "labels.csv").write_text(f"file,watch,kind,starts,ends,left,top,right,bottom\n{row}\n")
    with pytest.raises(InvalidInput, match=f"line 2: .*{expected_cause}"):
        read_clips(tmp_path)
