"""Replay of a well-formed ROS bag, and the choice of its topic."""

import pytest
from rosbags.rosbag2 import StoragePlugin

from bags import write_bag
from statecast_proto.durations import seconds_of
from statecast_streaming.errors import InvalidInput
from statecast_streaming.offline.replay import read_duration_seconds, replay_file
from support.events import get_phase_names


@pytest.mark.parametrize("storage", StoragePlugin)
@pytest.mark.parametrize("topic", ["/wrist/image_raw", "head/compressed"])
def test_an_image_topic_replays_on_its_header_stamps(models, tmp_path, storage, topic):
    bag_directory = write_bag(tmp_path / "run", storage)
    for path in (bag_directory, next(bag_directory.glob("run*"))):
        events = list(replay_file(path, models, models.build_specs_from_arguments(["open drawer"]), 4, topic=topic))
        assert get_phase_names(events) == ["UNKNOWN", "INITIAL", "TRANSITIONING", "END"]
        assert seconds_of(events[-1].offset) == 2.75
        assert seconds_of(events[-1].capture_time) == 502.75


def test_an_ambiguous_topic_a_depth_topic_and_an_invalid_file_are_refused(models, tmp_path):
    bag_directory = write_bag(tmp_path / "run", StoragePlugin.MCAP)
    with pytest.raises(InvalidInput, match="--topic as one of /depth, /head/compressed, /wrist/image_raw"):
        read_duration_seconds(bag_directory)
    with pytest.raises(InvalidInput, match="16UC1"):
        list(replay_file(bag_directory, models, [], 4, topic="/depth"))
    invalid_path = tmp_path / "invalid.mcap"
    invalid_path.write_bytes(b"junk")
    with pytest.raises(InvalidInput, match="cannot read the bag"):
        read_duration_seconds(invalid_path)
