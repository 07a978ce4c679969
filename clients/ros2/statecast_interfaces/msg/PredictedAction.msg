# An action that may come next.

# The verb, in its plain form.
string verb
# The object, if any.
string noun
# The kind of change: activate, deactivate, deposit, remove, construct, deconstruct, deform, other or none.
string kind
# From 0 to 1.
float32 probability
