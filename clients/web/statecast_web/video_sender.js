// Sends video over WebRTC. Where UDP does not get through, as in an SSH tunnel, it pushes JPEGs instead.

import { showNotice } from "./dom.js";
import { createScaledCanvas } from "./sources.js";
import { sleep } from "./statecast.js";

const CONNECT_TIMEOUT_MS = 6000;
const PUSH_INTERVAL_MS = 125;
const MAX_JPEG_SIDE_PX = 640;

/** Runs until `signal` aborts. `onTransportChanged` receives a description of the transport in use. */
export async function sendVideo(statecast, stream, { video, track, signal, onTransportChanged }) {
  const timeoutController = new AbortController();
  const abortWebRtc = () => timeoutController.abort();
  let timer = setTimeout(abortWebRtc, CONNECT_TIMEOUT_MS);
  const reportRefusal = (error) => {
    showNotice(error.message);
    onTransportChanged(`refused; trying again in ${error.retryAfter} s`);
  };
  const onRefused = (error) => {
    reportRefusal(error);
    // A refusal says nothing about UDP, so the timeout starts again with the next offer.
    clearTimeout(timer);
    timer = setTimeout(abortWebRtc, 1000 * error.retryAfter + CONNECT_TIMEOUT_MS);
  };
  const onConnected = (connected) => {
    if (connected) clearTimeout(timer);
    onTransportChanged(connected ? "WebRTC" : "connecting…");
  };
  const webRtcSignal = AbortSignal.any([signal, timeoutController.signal]);
  await statecast.publish(stream, track, { signal: webRtcSignal, onConnected, onRefused });
  const canvas = createScaledCanvas(video, MAX_JPEG_SIDE_PX);
  while (!signal.aborted && track.readyState === "live") {
    onTransportChanged("JPEGs over HTTP, as UDP did not connect");
    const intervalElapsed = sleep(PUSH_INTERVAL_MS);
    if (!video.paused) await pushVideoFrame(statecast, stream, video, canvas, signal, reportRefusal);
    await intervalElapsed;
  }
}

async function pushVideoFrame(statecast, stream, video, canvas, signal, onRefused) {
  const captureTime = Date.now() / 1000;
  canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
  const image = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.85));
  await statecast.pushFrame(stream, image, { captureTime, signal }).catch(async (error) => {
    if (error.code === "unavailable") return;
    if (!error.retryAfter) throw error;
    onRefused(error);
    await sleep(1000 * error.retryAfter, signal);
  });
}
