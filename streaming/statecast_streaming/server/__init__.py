"""The server. A call passes from `transports` through `service` to a `backend`: `local`, `playback`, or a cluster."""
