# A watch, and the phase that it is in.

# Not sure yet.
uint8 PHASE_UNKNOWN=1
# The object is not in view.
uint8 PHASE_BACKGROUND=2
# The change has not begun.
uint8 PHASE_INITIAL=3
# The change has begun, and is not finished.
uint8 PHASE_TRANSITIONING=4
# The change is done. This holds until the object is seen in its initial state again, or the watch is reset.
uint8 PHASE_END=5

# The header of the image at which this was decided.
std_msgs/Header header
# The name of the camera's stream.
string stream
# Names the watch within its stream.
string watch_id
# The verb and object, in their plain form.
string change
# One of the PHASE constants.
uint8 phase
# The probability of the phase when it was entered, from 0 to 1.
float32 confidence
# From 0 to 1 in PHASE_TRANSITIONING, and 1 in PHASE_END.
float32 progress
# Counts from 1. Leaving PHASE_END, or a reset, starts the next.
uint32 cycle
# In PHASE_END: continuous video showed the change. False for an object that was found in its end state.
bool witnessed
