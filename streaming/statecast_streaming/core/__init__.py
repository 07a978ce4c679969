"""Per-stream logic, free of I/O. Live video, replay and evaluation all run it. Start with `stream.py`."""
