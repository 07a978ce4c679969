"""Recordings of live streams, in MCAP.

`layout` defines the format, and `reader` reads it. `recorder` starts a `writer.Recording` for each stream, and `quota`
limits their total size.
"""
