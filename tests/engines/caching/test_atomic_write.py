import pytest

from statecast_engines.caching.atomic_write import write_atomically


def test_file_is_replaced_completely_or_not_at_all(tmp_path):
    path = tmp_path / "new" / "file.txt"
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("old")
        assert not path.exists()
    with pytest.raises(OSError, match="disk full"), write_atomically(path) as temporary_path:
        temporary_path.write_text("ne")
        raise OSError("disk full")
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]
