<launch>
  <arg name="image" default="image" description="The camera's topic"/>
  <arg name="watch" default="" description="A change in words, or the path of a .change file"/>
  <arg name="stream" default="" description="The stream's name on the server; by default, it follows from the topic"/>
  <arg name="server" default="127.0.0.1:50051" description="The server's gRPC address"/>
  <arg name="use_sim_time" default="false" description="Take the node's time from /clock"/>
  <arg name="params_file" default="$(find-pkg-share statecast_ros)/config/statecast.yaml"
       description="A parameter file, whose values override the other arguments"/>

  <node pkg="statecast_ros" exec="statecast_node" output="screen">
    <param name="image" value="$(var image)" type="str"/>
    <param name="watch" value="$(var watch)" type="str"/>
    <param name="stream" value="$(var stream)" type="str"/>
    <param name="server" value="$(var server)" type="str"/>
    <param name="use_sim_time" value="$(var use_sim_time)" type="bool"/>
    <param from="$(var params_file)"/>
  </node>
</launch>
