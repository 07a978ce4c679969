#!/usr/bin/env bash
# Usage: run.sh COMMAND...
# Runs COMMAND with the workspace of `make ros2`. It gets its own loopback interface and shared memory, so that DDS
# discovery reaches nothing else. Any interpreter of the same Python version can then import rclpy.
set -eo pipefail
root=$(realpath "$(dirname "$0")/../../..")
prefix=$root/.ros2/ros
site_packages=$(echo "$prefix"/lib/python3*/site-packages)
export AMENT_PREFIX_PATH=$prefix ROS_HOME=$root/.ros2/home
LD_LIBRARY_PATH=$prefix/lib$(printf ':%s' "$site_packages"/ros_*.libs)
export LD_LIBRARY_PATH
export PYTHONPATH=$root/clients/python:$root/proto:${PYTHONPATH:+$PYTHONPATH:}$site_packages
export PATH=$root/tests/clients/ros2/bin:$PATH
export FASTDDS_DEFAULT_PROFILES_FILE=$root/tests/clients/ros2/fastdds.xml
mkdir -p "$ROS_HOME"
# shellcheck source=/dev/null
source "$root/.ros2/install/setup.bash"
exec unshare --net --mount --map-root-user \
  sh -c 'ip link set lo up && mount --types tmpfs tmpfs /dev/shm && exec "$@"' sh "$@"
