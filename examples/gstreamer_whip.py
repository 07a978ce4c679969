#!/usr/bin/python3
"""Publishes a GStreamer pipeline over WHIP, where there is `webrtcbin` but no `whipclientsink`.

    gstreamer_whip.py URL PIPELINE

The pipeline ends in RTP, as in `v4l2src ! videoconvert ! vp8enc deadline=1 ! rtpvp8pay`.
STATECAST_TOKEN is sent if it is set.
"""

import os
import socket
import sys
import time
from urllib.parse import urljoin, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import gi

for library in ("Gst", "GstSdp", "GstWebRTC"):
    gi.require_version(library, "1.0")

from gi.repository import Gst, GstSdp, GstWebRTC  # noqa: E402

TIMEOUT_SECONDS = 15


def send_request(method, url, body=None):
    """Send an HTTP request with an SDP `body`, and return the response."""
    headers = {"Content-Type": "application/sdp"}
    if token := os.environ.get("STATECAST_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    # The video cannot go through an HTTP proxy, so the offer and the token do not either.
    return build_opener(ProxyHandler({})).open(Request(url, body, headers, method=method), timeout=TIMEOUT_SECONDS)


def wait_until(condition, description):
    """Poll `condition`. Exit with an error that contains `description` if it is still false at the timeout."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {description}")
        time.sleep(0.02)


def get_local_address(url):
    """Return the IP address of the interface through which this machine reaches `url`."""
    url_parts = urlsplit(url)
    with socket.create_connection((url_parts.hostname, url_parts.port or url_parts.scheme), TIMEOUT_SECONDS) as probe:
        return probe.getsockname()[0]


def create_session(webrtc, url):
    """Exchange the SDP offer and answer with the WHIP endpoint `url`, and return the session's URL."""
    pad = webrtc.get_static_pad("sink_0")
    pad.props.transceiver.props.direction = GstWebRTC.WebRTCRTPTransceiverDirection.SENDONLY
    pad.props.transceiver.props.do_nack = True
    wait_until(pad.has_current_caps, "video")

    promise = Gst.Promise.new()
    webrtc.emit("create-offer", None, promise)
    promise.wait()
    offer_reply = promise.get_reply()  # This structure owns the offer, so it must outlive the offer.
    webrtc.emit("set-local-description", offer_reply.get_value("offer"), None)
    wait_until(lambda: webrtc.props.ice_gathering_state == GstWebRTC.WebRTCICEGatheringState.COMPLETE, "candidates")

    offer = webrtc.props.local_description
    with send_request("POST", url, offer.sdp.as_text().encode()) as response:
        _, sdp = GstSdp.SDPMessage.new_from_text(response.read().decode())
    answer = GstWebRTC.WebRTCSessionDescription.new(GstWebRTC.WebRTCSDPType.ANSWER, sdp)
    webrtc.emit("set-remote-description", answer, None)
    return urljoin(url, response.headers["Location"])


def forward_end_of_stream(pad, probe_info, pipeline):
    """Post the end-of-stream event on the pipeline's bus, which webrtcbin does not do."""
    if probe_info.get_event().type == Gst.EventType.EOS:
        pipeline.get_bus().post(Gst.Message.new_eos(pipeline))
    return Gst.PadProbeReturn.OK


def main(url, source):
    """Publish the pipeline `source` to the WHIP endpoint `url` until it ends or is interrupted."""
    Gst.init(None)
    pipeline = Gst.parse_launch(f"{source} ! webrtcbin name=webrtc bundle-policy=max-bundle")
    webrtc = pipeline.get_by_name("webrtc")
    agent = webrtc.props.ice_agent
    agent.emit("add-local-ip-address", get_local_address(url))  # By default, ICE omits loopback.
    webrtc.get_static_pad("sink_0").add_probe(Gst.PadProbeType.EVENT_DOWNSTREAM, forward_end_of_stream, pipeline)
    pipeline.set_state(Gst.State.PLAYING)
    session_url = create_session(webrtc, url)
    bus = pipeline.get_bus()
    final_message = None
    try:
        while not final_message:
            final_message = bus.timed_pop_filtered(Gst.SECOND // 5, Gst.MessageType.EOS | Gst.MessageType.ERROR)
    except KeyboardInterrupt:
        return
    finally:
        send_request("DELETE", session_url).close()
        pipeline.set_state(Gst.State.NULL)
    if final_message.type == Gst.MessageType.ERROR:
        sys.exit(final_message.parse_error()[0].message)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
