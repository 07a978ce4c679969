"""WebRTC input through WHIP (RFC 9725). `whip_session` owns a connection, and `track_decoder` decodes its video."""
