// One stream's state, built from its events. It does not touch the DOM.

import { seconds } from "./statecast.js";

export const TIMELINE_SECONDS = 30;
const MAX_LAG_SAMPLE_COUNT = 9;
const MAX_HISTORY_LENGTH = 6;
const MAX_LAG_MS = 60_000;

export class StreamModel {
  status = "STREAM_STATUS_WAITING";
  offset = 0;
  /** By id: {state, region, progress, spans: [{phase, startOffset}], samples: [{offset, ...probabilities}]}. */
  watches = new Map();
  history = [];
  anticipation;
  procedure;
  #lagSamples = [];
  #lastObservationTime = 0;

  applyEvent(event) {
    this.offset = seconds(event.offset);
    if (event.snapshot) this.#applySnapshot(event.snapshot.state);
    if (event.observation) this.#applyObservation(event);
    if (event.stateChanged) this.#applyWatchState(event.stateChanged);
    if (event.action) this.#appendAction(event.action);
    if (event.step) this.#applyStep(event.step.step);
    if (event.streamChanged) {
      this.status = event.streamChanged.status;
      if (event.streamChanged.removedWatchId) this.watches.delete(event.streamChanged.removedWatchId);
      event.streamChanged.verificationChanges.forEach((change) => this.#applyVerificationChange(change));
    }
    this.anticipation = event.anticipation ?? this.anticipation;
    this.procedure = event.procedure ?? this.procedure;
  }

  get isLive() {
    return this.status === "STREAM_STATUS_LIVE";
  }

  /** The recent median in milliseconds. Undefined if the sender's clock is not synchronised with this device's. */
  get lagMilliseconds() {
    const median = [...this.#lagSamples].sort((a, b) => a - b)[this.#lagSamples.length >> 1];
    return this.isLive && median >= 0 && median < MAX_LAG_MS ? median : undefined;
  }

  /** The offset of what the camera sees at this instant, which is ahead of the last result. */
  get cameraOffset() {
    return this.offset + (Date.now() - this.#lastObservationTime + (this.lagMilliseconds ?? 0)) / 1000;
  }

  #applySnapshot({ status, watches, history, anticipation, procedure }) {
    Object.assign(this, { status, anticipation, procedure, history: history.slice(-MAX_HISTORY_LENGTH) });
    this.watches = new Map();
    watches.forEach((state) => this.#applyWatchState(state));
  }

  #applyWatchState(state) {
    // A change that was recognised with no watch has no id, and is removed once there is a watch.
    if (state.watchId) this.watches.delete("");
    const watch = this.watches.get(state.watchId) ?? { spans: [], samples: [] };
    const startOffset = Math.max(seconds(state.onsetOffset), watch.spans.at(-1)?.startOffset ?? 0);
    const spans = [...watch.spans, { phase: state.phase, startOffset }];
    watch.spans = spans.filter(
      (_, index) => (spans[index + 1]?.startOffset ?? Infinity) > this.offset - TIMELINE_SECONDS,
    );
    Object.assign(watch, { state, region: state.region, progress: state.progress });
    this.watches.set(state.watchId, watch);
  }

  #applyVerificationChange({ watchId, status, error }) {
    const watch = this.watches.get(watchId);
    if (watch) watch.state = { ...watch.state, verification: status, verificationError: error };
  }

  #applyObservation({ observation, captureTime }) {
    this.#lastObservationTime = Date.now();
    if (captureTime)
      this.#lagSamples = [...this.#lagSamples, this.#lastObservationTime - Date.parse(captureTime)].slice(
        -MAX_LAG_SAMPLE_COUNT,
      );
    for (const watchObservation of observation.watches) {
      const watch = this.watches.get(watchObservation.watchId);
      if (!watch) continue;
      const samples = watch.samples.filter(({ offset }) => offset > this.offset - TIMELINE_SECONDS - 1);
      samples.push({ ...watchObservation, offset: this.offset });
      Object.assign(watch, { samples, region: watchObservation.region, progress: watchObservation.progress });
    }
  }

  #appendAction(action) {
    const replacedIndex = action.replacesRecognised ? this.history.findLastIndex(({ reported }) => !reported) : -1;
    this.history = [...this.history.filter((_, index) => index !== replacedIndex), action].slice(-MAX_HISTORY_LENGTH);
  }

  #applyStep(step) {
    const steps = this.procedure?.steps.map((existingStep) => (existingStep.id === step.id ? step : existingStep));
    this.procedure &&= { ...this.procedure, steps };
  }
}
