// The stream's analysed rate, and the server's load and capacity. No event carries them, so they are polled.

import { $, setText } from "./dom.js";
import { sleep } from "./statecast.js";

const POLL_INTERVAL_MS = 2000;

/** Runs for the life of the page. `getStream()` returns the stream's name, or nothing while not connected. */
export async function pollLoad(statecast, getStream) {
  while (true) {
    await sleep(POLL_INTERVAL_MS);
    const options = { signal: AbortSignal.timeout(POLL_INTERVAL_MS) };
    const response = getStream() ? await statecast.call("ListStreams", {}, options).catch(() => ({})) : {};
    setText($("#load"), formatLoad(response, getStream()));
  }
}

function formatLoad({ streams = [], capacity, load }, streamName) {
  const rate = streams.find(({ name }) => name === streamName)?.analysedRate;
  const parts = [];
  if (rate) parts.push(`${rate.toFixed(1)} frames/s`);
  if (capacity !== undefined) parts.push(`server load ${load.toFixed(1)} of ${capacity.toFixed(1)}`);
  return parts.join(" · ");
}
