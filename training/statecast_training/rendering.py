"""Render labelled training clips, labelled episodes, or the demo sample."""

import argparse
from pathlib import Path

from statecast_streaming.errors import StatecastError
from statecast_streaming.storage.outputs import check_output_path
from statecast_training.release.rendering.clips import write_clips
from statecast_training.release.rendering.demo_clip import write_demo_clip
from statecast_training.release.rendering.episodes.dataset import write_episodes


def main() -> None:
    """Run the command line. An existing output is a usage error without `--overwrite`."""
    parser = argparse.ArgumentParser(prog="python -m statecast_training.rendering", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    clips = commands.add_parser("clips", help="write training clips and labels.csv")
    episodes = commands.add_parser("episodes", help="write successes and near misses, and episodes.csv")
    for command in (clips, episodes):
        command.add_argument("output", metavar="DIRECTORY", type=Path)
        command.add_argument("--count", type=int, default=60)
        command.add_argument("--seed", type=int, default=0)
    sample = commands.add_parser("sample", help="write the demo clip")
    sample.add_argument("output", metavar="FILE", type=Path)
    for command in (clips, episodes, sample):
        command.add_argument("--overwrite", action="store_true", help="replace existing files")
    arguments = parser.parse_args()
    if arguments.command != "sample" and (arguments.count < 1 or arguments.seed < 0):
        parser.error(f"--count must be at least 1 and --seed at least 0, not {arguments.count} and {arguments.seed}")
    try:
        check_output_path(arguments.output, arguments.overwrite, is_directory=arguments.command != "sample")
    except StatecastError as error:
        parser.error(str(error))
    if arguments.command == "clips":
        write_clips(arguments.output, arguments.count, arguments.seed)
    elif arguments.command == "episodes":
        write_episodes(arguments.output, arguments.count, arguments.seed)
    else:
        write_demo_clip(arguments.output)


if __name__ == "__main__":
    main()
