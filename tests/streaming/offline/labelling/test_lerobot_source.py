"""Listing the episodes of LeRobot data sets, as `lerobot` wrote them and with the faults of real ones."""

import json
import tracemalloc
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from statecast_streaming.errors import InvalidInput
from statecast_streaming.offline.labelling.sources.loading import open_source
from support.lerobot import FIXTURES_DIRECTORY, FRONT_CAMERA, VERSIONS, WRIST_CAMERA, copy_data_set, write_data_set
from support.media import write_scripted_video

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
PARQUET_PATH = "meta/episodes/chunk-000/file-000.parquet"
VIDEO = {"dtype": "video"}

for_each_version = pytest.mark.parametrize("version", VERSIONS)


def read_episodes(path, **options):
    source = open_source(path, **options)
    episodes = list(source.read_episodes())
    assert source.episode_count == len(episodes)
    assert list(source.read_episodes()) == episodes
    return episodes


def read_cameras(path, *names):
    return [video.camera for video in read_episodes(path, cameras=names)[0].videos]


def copy_with_info(version, tmp_path, **fields):
    directory = copy_data_set(version, tmp_path)
    path = directory / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    return directory


def copy_with_rows(version, tmp_path, changes_by_position, **info_fields):
    """Copy a fixture, and update fields of its episode metadata."""
    directory = copy_with_info(version, tmp_path, **info_fields)
    json_path = directory / "meta/episodes.jsonl"
    if version == "v3.0":
        rows = pq.read_table(directory / PARQUET_PATH).to_pylist()
    else:
        rows = list(map(json.loads, json_path.read_text().splitlines()))
    rows = [row | changes_by_position.get(position, {}) for position, row in enumerate(rows)]
    if version == "v3.0":
        pq.write_table(pa.Table.from_pylist(rows), directory / PARQUET_PATH)
    else:
        json_path.write_text("\n".join(map(json.dumps, rows)))
    return directory


@for_each_version
def test_episodes_have_their_tasks_lengths_and_cameras(version):
    directory = FIXTURES_DIRECTORY / version
    episodes = read_episodes(directory)
    assert [(episode.episode_index, episode.watches, episode.frame_count) for episode in episodes] == [
        (0, ("Open the drawer.",), 65),
        (1, ("Open the drawer.",), 27),
        (2, ("close the drawer",), 60),
        (3, ("so100_test",), 11),
    ]
    for episode in episodes:
        assert (episode.has_task_watches, episode.fps, episode.error) == (True, 10, "")
        assert [video.camera for video in episode.videos] == [FRONT_CAMERA, WRIST_CAMERA]
        assert all(video.path.is_file() and video.camera in video.path.parts for video in episode.videos)
        assert directory.resolve() / episode.file == episode.videos[0].path
    assert open_source(directory).directory == directory.resolve()


def test_version_2_0_has_the_layout_of_2_1(tmp_path):
    episodes = read_episodes(copy_with_info("v2.1", tmp_path, codebase_version="v2.0"))
    assert episodes[3].file == f"videos/chunk-000/{FRONT_CAMERA}/episode_000003.mp4"


def test_watches_replace_the_tasks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    episodes = read_episodes(FIXTURES_DIRECTORY / "v3.0", watches=["open door", "a.change", "open door"])
    assert {episode.watches for episode in episodes} == {("open door", str(Path.cwd() / "a.change"))}
    assert not any(episode.has_task_watches for episode in episodes)


@pytest.mark.parametrize(
    ("tasks", "expected_watches"),
    [
        ([" open drawer\n", "pour tea", "open drawer"], ("open drawer", "pour tea")),
        (["", None, float("nan"), " "], ()),
        (["cut \ud83d"], ("cut ?",)),
        ([], ()),
        (None, ()),
        (float("nan"), ()),
        ("öffne die Schublade", ("öffne die Schublade",)),
    ],
)
def test_only_text_is_a_task(tmp_path, tasks, expected_watches):
    episode = read_episodes(copy_with_rows("v2.1", tmp_path, {0: {"tasks": tasks}}))[0]
    assert (episode.watches, episode.error, len(episode.videos)) == (expected_watches, "", 2)


def test_parquet_metadata_may_lack_the_tasks(tmp_path):
    path = copy_data_set("v3.0", tmp_path) / PARQUET_PATH
    pq.write_table(pq.read_table(path).drop_columns("tasks"), path)
    assert {(episode.watches, episode.error) for episode in read_episodes(tmp_path / "v3.0")} == {((), "")}


def test_cameras_are_selected_by_key_or_by_last_component(tmp_path):
    directory = FIXTURES_DIRECTORY / "v3.0"
    assert read_cameras(directory, "wrist", FRONT_CAMERA, WRIST_CAMERA) == [WRIST_CAMERA, FRONT_CAMERA]
    with pytest.raises(InvalidInput, match=f"no camera 'ist'; give --camera as one of {FRONT_CAMERA}, {WRIST_CAMERA}"):
        read_cameras(directory, "ist")
    directory = copy_with_info("v2.1", tmp_path, features={"left.rgb": VIDEO, "right.rgb": VIDEO, "Kamera {0}": VIDEO})
    assert read_cameras(directory, "Kamera {0}") == ["Kamera {0}"]
    with pytest.raises(InvalidInput, match=r"ambiguous; give one of left\.rgb, right\.rgb"):
        read_cameras(directory, "rgb")


def test_depth_maps_and_images_are_used_only_by_name(tmp_path):
    features = {
        "a": VIDEO | {"info": {"is_depth_map": True}},
        "b": VIDEO | {"info": {"video.is_depth_map": True}},
        "c": VIDEO | {"video_info": {"video.is_depth_map": True}},
        "head_depth": VIDEO,
        "depth_camera_rgb": VIDEO | {"info": None},
        "goal": {"dtype": "image"},
    }
    directory = copy_with_info("v2.1", tmp_path, features=features)
    assert read_cameras(directory) == ["depth_camera_rgb"]
    assert read_cameras(directory, "a", "goal") == ["a", "goal"]


@for_each_version
def test_episodes_are_selected_by_index_across_gaps(tmp_path, version):
    directory = copy_with_rows(version, tmp_path, {2: {"episode_index": 7}, 3: {"episode_index": 2500}})
    assert [episode.frame_count for episode in read_episodes(directory, episode_indices=[2500, 1])] == [27, 11]
    with pytest.raises(InvalidInput, match=r"has no episode 2, 3, .*, \.\.\.; its indices are from 0 to 2500"):
        open_source(directory, episode_indices=range(10**12))


def test_paths_follow_the_chunks(tmp_path):
    directory = copy_with_rows("v2.1", tmp_path, {3: {"episode_index": 2500}}, chunks_size=100)
    assert read_episodes(directory)[3].file == f"videos/chunk-025/{FRONT_CAMERA}/episode_002500.mp4"
    changes = {f"videos/{WRIST_CAMERA}/chunk_index": 1.0, f"videos/{WRIST_CAMERA}/file_index": 12}
    directory = copy_with_rows("v3.0", tmp_path, {3: changes})
    paths = [video.path.parts[-2:] for video in read_episodes(directory)[3].videos]
    assert paths == [("chunk-000", "file-000.mp4"), ("chunk-001", "file-012.mp4")]


@for_each_version
def test_the_last_row_of_a_repeated_index_is_used(tmp_path, version, caplog):
    episodes = read_episodes(copy_with_rows(version, tmp_path, {2: {"episode_index": 1}}))
    assert [(episode.episode_index, episode.frame_count) for episode in episodes] == [(0, 65), (1, 60), (3, 11)]
    assert "episode 1 is listed more than once" in caplog.text
    assert "counts 4 episodes, but the metadata lists 3" in caplog.text


@pytest.mark.parametrize(
    ("version", "changes", "expected_error"),
    [
        ("v2.1", {"length": 0}, "length is 0"),
        ("v2.1", {"length": "27"}, "length must be a non-negative number; got '27'"),
        ("v2.1", {"episode_index": 1.5}, "episode_index must be an integer; got 1.5"),
        ("v2.1", {"episode_index": 10**400}, "episode_index must be a non-negative number"),
        ("v3.0", {"episode_index": None}, "episode_index must be a non-negative number; got None"),
        ("v3.0", {f"videos/{FRONT_CAMERA}/from_timestamp": float("nan")}, "from_timestamp must be a non-negative"),
        ("v3.0", {f"videos/{FRONT_CAMERA}/to_timestamp": 6.5}, "to_timestamp must be after 6.5"),
        ("v3.0", {f"videos/{FRONT_CAMERA}/to_timestamp": 9.0}, "span 25 frames; length is 27"),
        ("v2.1", {"length": 10**12}, "length must be at most"),
    ],
)
def test_an_invalid_row_affects_only_its_episode(tmp_path, version, changes, expected_error):
    episodes = read_episodes(copy_with_rows(version, tmp_path, {1: changes}))
    assert [bool(episode.error) for episode in episodes] == [False, True, False, False]
    assert expected_error in episodes[1].error
    assert episodes[1].watches == ("Open the drawer.",)


def test_a_damaged_line_affects_only_its_episode(tmp_path):
    path = copy_data_set("v2.1", tmp_path) / "meta/episodes.jsonl"
    lines = path.read_bytes().splitlines()
    path.write_bytes(b"\r\n".join([b"\xef\xbb\xbf" + lines[0], b"", lines[1][:20], b"\xff\xfe\xfd", b"[]", lines[3]]))
    episodes = read_episodes(tmp_path / "v2.1")
    assert [episode.episode_index for episode in episodes] == [0, None, None, None, 3]
    assert episodes[1].error.startswith("meta/episodes.jsonl, line 3 is not valid JSON")
    assert episodes[3].error == "meta/episodes.jsonl, line 5 is not a JSON object"


@pytest.mark.parametrize(("content", "expected_error"), [("PAR1", "as Parquet"), (LFS_POINTER, "git lfs pull")])
def test_a_damaged_metadata_file_affects_only_its_episodes(tmp_path, content, expected_error):
    path = copy_data_set("v3.0", tmp_path) / PARQUET_PATH
    intact_path = path.rename(path.with_name("file-001.parquet"))
    path.write_text(content)
    episodes = read_episodes(tmp_path / "v3.0")
    assert [episode.episode_index for episode in episodes] == [None, 0, 1, 2, 3]
    assert episodes[0].file == PARQUET_PATH
    assert expected_error in episodes[0].error
    intact_path.unlink()
    with pytest.raises(InvalidInput, match=expected_error):
        open_source(tmp_path / "v3.0")


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"codebase_version": "v1.6"}, "codebase_version must be one of v2.0, v2.1, v3.0; got 'v1.6'"),
        ({"codebase_version": "v3.0"}, "may have only the fields"),
        ({"storage_format": "lance"}, "storage_format must be 'lerobot'; got 'lance'"),
        ({"fps": 0}, "fps: Input should be greater than 0"),
        ({"features": {"action": {"dtype": "float32"}}}, "has no camera"),
        ({"features": {"depth": VIDEO}}, "each camera is a depth map"),
        ({"features": {"../../../other": VIDEO}}, "is not a path inside the data set"),
        ({"video_path": None}, "has no path template"),
        ({"video_path": "/videos/{episode_index}.mp4"}, "is not a path inside the data set"),
        ({"video_path": "../{episode_index}.mp4"}, "is not a path inside the data set"),
        ({"video_path": "{video_key.__class__}.mp4"}, "may have only the fields"),
        ({"video_path": "{video_key[0]}.mp4"}, "may have only the fields"),
        ({"video_path": "{video_key:03d}.mp4"}, "may have only the fields"),
        ({"video_path": "{episode_index:0999999999d}.mp4"}, "may have only the fields"),
    ],
)
def test_invalid_info_is_refused(tmp_path, fields, expected_message):
    with pytest.raises(InvalidInput, match=expected_message):
        open_source(copy_with_info("v2.1", tmp_path, **fields))


@pytest.mark.parametrize(
    ("version", "name", "content", "expected_message"),
    [
        ("v2.1", "meta/info.json", "{", "is not valid JSON"),
        ("v2.1", "meta/info.json", LFS_POINTER, "git lfs pull"),
        ("v2.1", "meta/episodes.jsonl", LFS_POINTER, "git lfs pull"),
        ("v2.1", "meta/episodes.jsonl", "", "lists no episode"),
        ("v2.1", "meta/episodes.jsonl", None, "episodes.jsonl: No such file"),
        ("v3.0", PARQUET_PATH, None, "has no meta/episodes/chunk-"),
    ],
)
def test_unreadable_metadata_is_refused(tmp_path, version, name, content, expected_message):
    path = copy_data_set(version, tmp_path) / name
    path.unlink()
    if content is not None:
        path.write_text(content)
    with pytest.raises(InvalidInput, match=expected_message):
        open_source(tmp_path / version)


@for_each_version
def test_a_hugging_face_snapshot_of_symbolic_links_is_read(tmp_path, version):
    snapshot_directory = tmp_path / "snapshots/0123abcd"
    (tmp_path / "blobs").mkdir()
    copy_data_set(version, tmp_path / "snapshots").rename(snapshot_directory)
    for index, path in enumerate([path for path in snapshot_directory.rglob("*") if path.is_file()]):
        path.symlink_to(path.rename(tmp_path / f"blobs/{index}").relative_to(path.parent, walk_up=True))
    episodes = read_episodes(snapshot_directory)
    assert [episode.videos[0].path.is_file() for episode in episodes] == [True] * 4
    assert open_source(episodes[0].videos[0].path, watches=["open drawer"]).directory == snapshot_directory.resolve()
    with pytest.raises(InvalidInput, match=r"holds the LeRobot data set .*0123abcd"):
        open_source(tmp_path)


@pytest.mark.parametrize("name", ["meta", "meta/info.json", "videos", f"videos/{FRONT_CAMERA}"])
def test_a_part_of_a_data_set_is_refused_with_the_whole(name):
    with pytest.raises(InvalidInput, match=r"give its directory, .*v3\.0$"):
        open_source(FIXTURES_DIRECTORY / "v3.0" / name, watches=["open drawer"])


def test_a_hub_id_is_refused_with_the_command_that_downloads_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match="run `hf download lerobot/pusht --repo-type dataset"):
        open_source(Path("lerobot/pusht"))


@pytest.mark.slow
def test_memory_does_not_grow_with_the_episodes(tmp_path):
    video_path = write_scripted_video(tmp_path / "episode.mp4", "iE")
    peak_bytes = []
    for episode_count in (2_500, 11_000):
        directory = write_data_set(tmp_path / str(episode_count), [video_path], ["a"], episode_count=episode_count)
        tracemalloc.start()
        try:
            assert sum(1 for _ in open_source(directory).read_episodes()) == episode_count
            peak_bytes.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peak_bytes[1] < 1.5 * peak_bytes[0]


@pytest.mark.parametrize(("to_timestamp", "expected_end_offset"), [(15.2, 9.2), (9.1, 9.1)])
def test_a_span_never_includes_frames_of_the_next_episode(tmp_path, to_timestamp, expected_end_offset):
    directory = copy_with_rows("v3.0", tmp_path, {1: {f"videos/{FRONT_CAMERA}/to_timestamp": to_timestamp}})
    assert read_episodes(directory)[1].videos[0].end_offset == pytest.approx(expected_end_offset)


def test_a_damaged_column_does_not_change_which_episodes_are_selected(tmp_path):
    path = copy_data_set("v3.0", tmp_path) / PARQUET_PATH
    table = pq.read_table(path, columns=["episode_index", "length"])
    pq.write_table(pq.read_table(path).slice(2), path.with_name("file-001.parquet"))
    pq.write_table(table.slice(0, 2), path)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(0).column(1).data_page_offset)
        file.write(b"\xff" * 16)
    assert [episode.episode_index for episode in read_episodes(tmp_path / "v3.0", episode_indices=[2])] == [2]
