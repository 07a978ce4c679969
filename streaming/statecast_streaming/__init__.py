"""From video to events: the per-stream core, its storage and runtime, video ingest, offline tools and the server."""
