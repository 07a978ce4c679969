"""Video output to a WHIP endpoint. `sources` reads a file or a camera in real time, and `whip_publisher` sends it."""
