"""Runs a whole server process: selects the local, playback or cluster server, and owns its lifetime."""
