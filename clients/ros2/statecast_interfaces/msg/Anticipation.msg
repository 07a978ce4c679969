# What comes next, and when.

# The header of the last image that was analysed.
std_msgs/Header header
# The name of the camera's stream.
string stream
# The likeliest next actions, the likeliest first.
PredictedAction[] actions
# The median time from the start of the last action to the start of the next.
builtin_interfaces/Duration time_to_next
# There is too little history, so this is only what is usual.
bool is_prior
