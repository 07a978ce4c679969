from setuptools import setup

setup(
    name="statecast_ros",
    version="0.1.0",
    packages=["statecast_ros"],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/statecast_ros"]),
        ("share/statecast_ros", ["package.xml"]),
        ("share/statecast_ros/config", ["config/statecast.yaml"]),
        ("share/statecast_ros/launch", ["launch/statecast.launch.xml"]),
    ],
    entry_points={"console_scripts": ["statecast_node = statecast_ros.main:main"]},
)
