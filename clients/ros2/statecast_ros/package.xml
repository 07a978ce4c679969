<?xml version="1.0"?>
<package format="3">
  <name>statecast_ros</name>
  <version>0.1.0</version>
  <description>Sends camera topics to a Statecast server, and publishes object states and completions</description>
  <!-- The format requires an address. This domain is reserved, and receives no mail. -->
  <maintainer email="statecast@example.invalid">The Statecast authors</maintainer>
  <license>MIT</license>

  <!-- It also needs statecast-client, which has no rosdep key: pip install ./clients/python -->
  <exec_depend>builtin_interfaces</exec_depend>
  <exec_depend>launch_xml</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>statecast_interfaces</exec_depend>
  <exec_depend>std_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
