"""The HTTP server: WHIP, JSON calls, Server-Sent Events, the console, health and metrics."""
