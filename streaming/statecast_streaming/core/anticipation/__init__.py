"""The action history, and the predictions of the next action and the next state."""
