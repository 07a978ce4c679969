// Teaches a watch from one demonstration, whose start and end the person marks as it happens.

import { $, setText } from "./dom.js";
import { duration } from "./statecast.js";

const END_STATE_SECONDS = 1.5;
const STAGE_TEXTS = {
  ready: ["Show the object untouched, then mark the start as you begin.", "Mark start"],
  during: ["Make the change, and mark its end.", "Mark end"],
  after: ["Take your hand away and hold the view…"],
  learning: ["Learning…"],
  learnt: ["Learnt, and in use on this stream."],
};

export class TeachingSession {
  #stage;
  span;

  constructor(watchId, callStream) {
    Object.assign(this, { watchId, callStream });
    this.#enterStage("ready");
    $("#mark").focus();
  }

  markBoundary(streamModel) {
    if (!streamModel.isLive) throw new Error("Teaching needs live video.");
    this.span = this.span ? { ...this.span, end: streamModel.cameraOffset } : { start: streamModel.cameraOffset };
    this.#enterStage(this.span.end ? "after" : "during");
  }

  /** The server learns the end state from the frames after the change, so wait for some. */
  async update(streamModel) {
    if (this.#stage !== "after" || (streamModel.isLive && streamModel.offset < this.span.end + END_STATE_SECONDS))
      return;
    this.#enterStage("learning");
    const request = {
      watchId: this.watchId,
      startOffset: duration(this.span.start),
      endOffset: duration(this.span.end),
    };
    try {
      const { taught } = await this.callStream("Teach", request);
      if (this.#stage !== "learning") return;
      const file = new Blob([Uint8Array.from(atob(taught), (character) => character.charCodeAt(0))]);
      URL.revokeObjectURL($("#save").href);
      Object.assign($("#save"), { href: URL.createObjectURL(file), download: `${this.watchId}.change` });
      this.#enterStage("learnt");
    } finally {
      this.span = undefined;
      if (this.#stage === "learning") this.#enterStage("ready");
    }
  }

  close() {
    this.#stage = undefined;
    $("#teaching").hidden = true;
  }

  #enterStage(stage) {
    this.#stage = stage;
    const [hint, buttonLabel] = STAGE_TEXTS[stage];
    setText($("#teaching b"), this.watchId);
    setText($("#teaching span"), hint);
    setText($("#mark"), buttonLabel ?? "");
    $("#mark").hidden = !buttonLabel;
    $("#save").hidden = stage !== "learnt";
    $("#teaching").hidden = false;
  }
}
