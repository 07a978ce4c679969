# Continuous video showed a change from unfinished to done.

# The header of the image at which this was decided.
std_msgs/Header header
# The name of the camera's stream.
string stream
# Names the watch within its stream. Empty for a change that was recognised with no watch set.
string watch_id
# The verb and object, in their plain form.
string change
# The probability that the change is done, from 0 to 1.
float32 confidence
# The watch's cycle, which counts from 1.
uint32 cycle
# The name of the verifier that confirmed it. Empty if the state estimator alone decided.
string confirmed_by
