"""Reading and writing of CSV tables as spreadsheets and people write them."""

import csv
import io

import pytest

from statecast_streaming.errors import InvalidInput
from statecast_streaming.storage import tables
from statecast_streaming.storage.table_columns import END_ALIASES, FILE_ALIASES, START_ALIASES, Columns
from statecast_streaming.storage.tables import MissingColumns, format_table, read_table

COLUMNS = Columns(
    ("file", "watch"), ("start", "end"), {"file": FILE_ALIASES, "start": START_ALIASES, "end": END_ALIASES}
)


@pytest.fixture
def read_rows(tmp_path):
    def read_content(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, COLUMNS)

    return read_content


@pytest.mark.parametrize(
    "text",
    [
        "file,watch,start\na.mp4,open box,65.5\nb.mp4,shut box,\n",
        "\ufeffFile;Watch;Start Time (s)\r\na.mp4;open box;65,5\r\n;;\r\nb.mp4;shut box\r\n",
        'Clips, "March\n\nvideo\twatch\tstartTime\ra.mp4\topen box\t1:05.5\r# comment\rb.mp4\tshut box\t\t\r',
        'sep=,\n,file,watch,start\n0, "a.mp4" , "open box" ,"00:01:05,500"\n1,b.mp4,shut box,\n',
        "file,watch,start\na.mp4,open box,65.5 s\n# c.mp4,skip box,1\n\ufeffwatch,file\nshut box,b.mp4",
        'file,watch,start,notes\na.mp4,open box,6.55E+01,"two,\nlines"\nb.mp4,shut box,,5" wide\n',
    ],
)
def test_equivalent_files_give_the_same_rows(read_rows, text):
    first, second = read_rows(text)
    assert (first["file"], first["watch"], first.get_seconds("start")) == ("a.mp4", "open box", 65.5)
    assert (second["file"], second["watch"], second["start"]) == ("b.mp4", "shut box", "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('file,watch\na,x\nb,"open box\nc,y\nd,z\n', "line 3: in 'b,\"open box', a quote is not closed"),
        ('file,watch\nb,"open box', "line 2: .*quote is not closed"),
        ('file,watch\nb,"open box\nc,"shut box"\n', "line 2: .*quote is not closed"),
        ('file,watch\nb,"open box\nc,shut box"\nd,z', "line 2: .*quote is not closed"),
        ('file,watch,notes\nb,x,"todo\nc,y,5"\nd,z', "line 2: .*quote is not closed"),
        ('file,"watch\nb,x\n', "line 1: .*quote is not closed"),
        ("file,watch,start,\na,x,1,5", "line 2: 4 cells under 3 column names; '5'"),
        ("file,watch,Watch\na,x,y", "line 1: the columns 'watch' and 'Watch' both give watch"),
        ("video,path,watch\na,b,x", "line 1: the columns 'video' and 'path' both give file"),
        ("file,watch,strat\na,x,1", "line 1: unknown column 'strat'; rename it to 'start'"),
        ("file,watch,end (ms)\na,x,1", r"line 1: unknown column 'end \(ms\)'"),
        ("file,wacth\na,x", "line 1: unknown column 'wacth'; rename it to 'watch'"),
        ("a.mp4,x\nfile,watch\nz.mp4,y", "line 1: the row 'a.mp4,x' is above the header"),
        ("file,watch\n\n", "no rows"),
        ("file,watch" + ",x" * 1000 + "\na,b", "limit of 1000"),
        ("file,watch\né,x".encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_malformed_table_is_refused_with_its_line(read_rows, text, message):
    with pytest.raises(InvalidInput, match=rf"table\.csv.*{message}"):
        read_rows(text)


@pytest.mark.parametrize("text", ["", "name,count\na,1", "file,count\na,1"])
def test_table_of_another_kind_raises_missing_columns(read_rows, text):
    with pytest.raises(MissingColumns, match="needs a header with the columns file, watch"):
        read_rows(text)


def test_oversized_file_is_refused(read_rows, monkeypatch):
    monkeypatch.setattr(tables, "MAX_FILE_BYTES", 10)
    with pytest.raises(InvalidInput, match="larger than the limit"):
        read_rows("file,watch\na,b")


def test_unused_column_is_logged(read_rows, caplog):
    read_rows("file,watch,camera\na,b,c")
    assert "columns not used: 'camera'" in caplog.text


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("1,234", "2,5", 1.234),
        ("0,234", "", 0.234),
        ("1.234", "2.5", 1.234),
        ("1,234.5", "", 1234.5),
        ("1.234,5", "", 1234.5),
        ("1\u202f234,5", "", 1234.5),
        ("1:05", "", 65),
        ("75:05", "", 4505),
        ("1:02:03", "", 3723),
    ],
)
def test_time_notations(read_rows, start, end, expected):
    (row,) = read_rows(f"file;watch;start;end\na;b;{start};{end}")
    assert row.get_seconds("start") == expected


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("1,234", "", "ambiguous; write 1234 or 1,2340"),
        ("1.234", "2,5", "ambiguous"),
        ("NaN", "", "not a number"),
        ("1e999", "", "not a number"),
        ("1_0", "", "not a number"),
        ("500 ms", "", "not a number"),
        ("-1", "", "at least 0"),
        ("1:5", "", "not a time"),
        ("1:75:00", "", "not a time"),
        ("1:05 AM", "", "not a time"),
    ],
)
def test_invalid_time_names_line_and_value(read_rows, start, end, message):
    (row,) = read_rows(f"file;watch;start;end\n\na;b;{start};{end}")
    with pytest.raises(InvalidInput, match=f"line 3: start is '{start}', .*{message}"):
        row.get_seconds("start")


def test_windows_path_is_relative_to_the_table(read_rows, tmp_path):
    (row,) = read_rows("file,watch\nday1\\cam.mp4,x")
    assert row.get_path("file") == tmp_path / "day1" / "cam.mp4"


def test_written_text_is_no_formula_and_reads_back_unchanged(read_rows):
    texts = ["=1+1", "+a", "-a", "@a", "\t=a", " =a", "'=a", "''-a", "'a", "# a", 'a,"b";c', '"a" , b', "a\nb", "é"]
    content = format_table(("file", "watch", "start"), [(text, text, 1.5) for text in texts])
    cells = [cell for record in csv.reader(io.StringIO(content.decode())) for cell in record]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
    actual = [(row["file"], row["watch"], row.get_seconds("start")) for row in read_rows(content)]
    assert actual == [(text, text, 1.5) for text in texts]
