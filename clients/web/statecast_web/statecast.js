// The JavaScript client for Statecast. It needs no other file. Messages are in protobuf's standard JSON form.

const INITIAL_RETRY_DELAY_MS = 100;
const MAX_RETRY_DELAY_MS = 2000;
const SESSION_CHECK_INTERVAL_MS = 2000;
const IDLE_TIMEOUT_MS = 35_000; // The server sends a comment every 15 s.
const REQUEST_TIMEOUT_MS = 10_000;

export class StatecastError extends Error {
  name = "StatecastError";

  /**
   * `code` is a gRPC status in lower case, such as "not_found". `status` is the HTTP status, or 0. `retryAfter` is the
   * seconds in the response's Retry-After header, if it has one.
   */
  constructor(message, code, status = 0, retryAfter = undefined) {
    super(message);
    Object.assign(this, { code, status, retryAfter });
  }
}

/** Seconds from a duration such as "7.250s", and back. */
export const seconds = (text) => parseFloat(text ?? 0);
export const duration = (number) => `${number.toFixed(6)}s`;

export class Statecast {
  constructor(url = "http://127.0.0.1:8080", { token = "" } = {}) {
    this.url = new URL(url);
    this.token = token;
  }

  /** Any unary RPC, such as call("GetState", {stream: "kitchen"}). */
  async call(method, request = {}, { signal } = {}) {
    const path = `/statecast.v1.StatecastService/${method}`;
    const body = JSON.stringify(request);
    return (await this.#fetch("POST", path, { type: "application/json", body, signal })).json();
  }

  /** `watch` is a change in words, or a Watch message. */
  addWatch(stream, watch) {
    return this.call("AddWatch", { stream, watch: typeof watch === "string" ? { change: watch } : watch });
  }

  /** Resolves once the watch is in the phase, END by default. Rejects on a timeout, or when video stops. */
  async waitFor(stream, watchId, { timeout = 30, signal, ...rest } = {}) {
    const reply = await this.call("WaitForState", { stream, watchId, timeout: duration(timeout), ...rest }, { signal });
    if (reply.outcome === "WAIT_OUTCOME_REACHED") return reply;
    throw reply.outcome === "WAIT_OUTCOME_TIMED_OUT"
      ? new StatecastError(`timed out waiting for ${watchId}`, "deadline_exceeded")
      : new StatecastError(`video stopped while waiting for ${watchId}`, "aborted");
  }

  /** `streams` is a name or an array of them. `lookBack` and `maxFrameAge` are in seconds. Check the `outcome`. */
  verify(streams, instruction, { lookBack, maxFrameAge, signal, ...rest } = {}) {
    const request = { streams: [streams].flat(), instruction, ...rest };
    if (lookBack !== undefined) request.lookBack = duration(lookBack);
    if (maxFrameAge !== undefined) request.maxFrameAge = duration(maxFrameAge);
    return this.call("Verify", request, { signal });
  }

  /** `image` is a JPEG or PNG Blob. `captureTime` is in seconds, on any clock. */
  async pushFrame(stream, image, options = {}) {
    const { captureTime = Date.now() / 1000, rotation = 0, returnState = false, lockStep = false, signal } = options;
    const query = { capture_time: captureTime.toFixed(6), rotation, return_state: returnState, lock_step: lockStep };
    const path = buildStreamPath(stream, "frames", query);
    return (await this.#fetch("POST", path, { type: image.type, body: image, signal })).json();
  }

  /** A snapshot, or what follows `after`, then each event once. It reconnects until the stream is deleted. */
  async *events(stream, { after, observations = false, signal, onConnected = () => {} } = {}) {
    let failureCount = 0;
    while (!signal?.aborted) {
      const attemptController = new AbortController();
      const resume = after === undefined ? {} : { after_sequence: after };
      const path = buildStreamPath(stream, "events", { observations, ...resume });
      try {
        const request = this.#fetch("GET", path, {
          signal: AbortSignal.any([attemptController.signal, signal].filter(Boolean)),
        });
        const response = await abortIfIdle(request, attemptController);
        onConnected(true);
        for await (const event of readServerSentEvents(response, attemptController)) {
          if (signal?.aborted) return;
          failureCount = 0;
          if (!event.observation) after = event.sequence;
          yield event;
          if (event.streamChanged?.status === "STREAM_STATUS_CLOSED" && !event.streamChanged.serverStopping) return;
        }
      } catch (error) {
        if (!signal?.aborted && (after === undefined || isClientError(error))) throw error;
      } finally {
        attemptController.abort();
      }
      if (!signal?.aborted) onConnected(false);
      await sleep(computeRetryDelay(failureCount), signal);
      failureCount += 1;
    }
  }

  /**
   * Sends a video track over WHIP until `signal` aborts, and reconnects. Rejects if another publisher takes over.
   * `onRefused` receives each error that has a `retryAfter`, and the next offer follows after that time.
   */
  async publish(stream, track, { rotation = 0, signal, onConnected = () => {}, onRefused = console.warn } = {}) {
    const endpoint = buildStreamPath(stream, "whip", { rotation });
    let session;
    let peer;
    let delayMs;
    try {
      for (; !signal?.aborted && track.readyState === "live"; await sleep(delayMs, signal)) {
        delayMs = SESSION_CHECK_INTERVAL_MS;
        try {
          if (session && (await this.#isSessionActive(session)) && isPeerUsable(peer)) continue;
          const links = (await this.#fetch("OPTIONS", endpoint, createTimeoutOptions())).headers.get("Link");
          peer?.close();
          onConnected(false);
          peer = await createOfferingPeer(track, iceServers(links ?? ""));
          peer.onconnectionstatechange = ({ target }) => onConnected(target.connectionState === "connected");
          const offer = { type: "application/sdp", body: peer.localDescription.sdp, ...createTimeoutOptions() };
          const answer = await this.#fetch("POST", endpoint, offer);
          session = new URL(answer.headers.get("Location"), answer.url);
          await peer.setRemoteDescription({ type: "answer", sdp: await answer.text() });
        } catch (error) {
          if (error.retryAfter) {
            delayMs = 1000 * error.retryAfter;
            onRefused(error);
          } else if (!session || isClientError(error) || !(error instanceof StatecastError)) throw error;
        }
      }
    } finally {
      peer?.close();
      if (session) await this.#fetch("DELETE", session, { keepalive: true, ...createTimeoutOptions() }).catch(() => {});
    }
  }

  async #isSessionActive(session) {
    try {
      return (await this.#fetch("GET", session, createTimeoutOptions())).ok;
    } catch (error) {
      if (error.status === 404) return false;
      throw error;
    }
  }

  async #fetch(method, path, { type, ...options }) {
    const headers = new Headers(type && { "Content-Type": type });
    if (this.token) {
      if (!/^[ -~]+$/.test(this.token)) throw new StatecastError("a token is printable ASCII", "unauthenticated", 401);
      headers.set("Authorization", `Bearer ${this.token}`);
    }
    const url = new URL(path, this.url);
    if (this.token && url.protocol !== "https:" && !/^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname)) {
      throw new StatecastError(`the token would travel to ${url.host} in the clear`, "invalid_argument", 400);
    }
    const response = await fetch(url, { method, headers, cache: "no-store", ...options }).catch((error) => {
      if (error.name === "AbortError") throw error;
      throw new StatecastError(`no Statecast server answers at ${url.origin}`, "unavailable");
    });
    if (response.ok) return response;
    const body = await response.json().catch(() => ({})); // A proxy's error body may not be JSON.
    const message = body.message ?? `HTTP ${response.status}`;
    const retryAfter = Number(response.headers.get("Retry-After")) || undefined;
    throw new StatecastError(message, body.code ?? "unknown", response.status, retryAfter);
  }
}

const createTimeoutOptions = () => ({ signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
const isClientError = (error) => error.status >= 400 && error.status < 500 && error.status !== 429;
const isPeerUsable = (peer) => peer.remoteDescription && !["failed", "disconnected"].includes(peer.connectionState);
const computeRetryDelay = (failureCount) =>
  Math.min(INITIAL_RETRY_DELAY_MS * 2 ** failureCount, MAX_RETRY_DELAY_MS) * (0.5 + Math.random() / 2);

function buildStreamPath(stream, endpoint, query) {
  // A URL cannot hold these as a segment, however they are escaped.
  if (/^\.{0,2}$/.test(stream)) throw new StatecastError(`"${stream}" cannot name a stream`, "invalid_argument", 400);
  return `/v1/streams/${encodeURIComponent(stream)}/${endpoint}?${new URLSearchParams(query)}`;
}

/** Resolves after `milliseconds`, or as soon as `signal` aborts. */
export function sleep(milliseconds, signal) {
  return new Promise((resolve) => {
    const finish = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", finish);
      resolve();
    };
    const timer = setTimeout(finish, signal?.aborted ? 0 : milliseconds);
    signal?.addEventListener("abort", finish);
  });
}

/** Aborts a connection that fails with no error, as it can when Wi-Fi changes. */
function abortIfIdle(promise, attemptController) {
  const timer = setTimeout(() => attemptController.abort(), IDLE_TIMEOUT_MS);
  return promise.finally(() => clearTimeout(timer));
}

/** EventSource cannot send a token. The server writes each event as one `data:` line. */
async function* readServerSentEvents(response, attemptController) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  while (true) {
    const chunk = await abortIfIdle(reader.read(), attemptController);
    if (chunk.done) return;
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
  }
}

/** The offer waits for no candidates: the server learns our address from our checks. */
async function createOfferingPeer(track, iceServers) {
  const peer = new RTCPeerConnection({ iceServers, bundlePolicy: "max-bundle" });
  const { sender } = peer.addTransceiver(track, { direction: "sendonly" });
  await peer.setLocalDescription();
  // The server analyses a few frames a second, so under load the frame rate should fall and not the resolution.
  await sender.setParameters({ ...sender.getParameters(), degradationPreference: "maintain-resolution" });
  return peer;
}

/** RFC 9725, section 4.6. */
export function iceServers(links) {
  return [...links.matchAll(/<([^>]+)>((?:"(?:[^"\\]|\\.)*"|[^,"])*)/g)].flatMap(([, urls, parameters]) => {
    const pairs = [...parameters.matchAll(/([\w-]+)=(?:"((?:[^"\\]|\\.)*)"|([^;\s]*))/g)];
    const { rel, username, credential } = Object.fromEntries(
      pairs.map(([, name, quoted, bare]) => [name, bare ?? quoted.replace(/\\(.)/g, "$1")]),
    );
    return rel === "ice-server" ? [{ urls, username, credential }] : [];
  });
}
