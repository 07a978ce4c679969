cmake_minimum_required(VERSION 3.20)
project(statecast_interfaces)

find_package(ament_cmake REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  action/WaitForChange.action
  msg/Anticipation.msg
  msg/Completion.msg
  msg/PredictedAction.msg
  msg/WatchState.msg
  srv/Verify.srv
  DEPENDENCIES builtin_interfaces std_msgs
)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
