"""The ROS 2 node for Statecast. docs/ros2.md describes its parameters and interfaces."""
