// The video, the choice of its source, and its publishing.

import { $, onFileSelected, setText } from "./dom.js";
import { listCameras, openCamera, openFile } from "./sources.js";

const OTHER_PUBLISHER_MESSAGE = [
  "Video is coming from another device",
  "The server sends back what it finds, but no pictures.",
];
const NO_VIDEO_MESSAGE = ["No video yet", "Use this device's camera or play a file, then say what to watch."];

export class VideoPanel {
  #publishController;

  /** `publishVideo(source)` sends to the current stream. `hasOtherPublisher()` says whether another device does. */
  constructor(publishVideo, hasOtherPublisher) {
    Object.assign(this, { publishVideo, hasOtherPublisher });
    const video = $("#video");
    video.onresize = () => $("#frame").style.setProperty("--aspect", video.videoWidth / video.videoHeight || "");
    $("#use-camera").onclick = () => this.#startPublishing(openCamera);
    $("#cameras").onchange = ({ target }) => this.#startPublishing(openCamera, target.value);
    onFileSelected($("#video-file"), (file) => this.#startPublishing(openFile, file));
    $("#stop").onclick = () => this.stop();
    addEventListener("pagehide", () => this.stop());
  }

  stop() {
    this.#publishController?.abort();
    this.#publishController = undefined;
    setText($("#source"), "");
    $("#cameras").hidden = true;
    this.render();
  }

  render() {
    const [title, hint] = this.hasOtherPublisher() ? OTHER_PUBLISHER_MESSAGE : NO_VIDEO_MESSAGE;
    setText($("#no-video strong"), title);
    setText($("#no-video span"), hint);
    $("#no-video").hidden = Boolean(this.#publishController);
    $("#stop").hidden = !this.#publishController;
    $("#use-camera").classList.toggle("primary", !this.#publishController);
  }

  async #startPublishing(openSource, sourceArgument) {
    if (
      !this.#publishController &&
      this.hasOtherPublisher() &&
      !confirm("Another device is sending to this stream. Take it over?")
    )
      return;
    this.stop();
    this.#publishController = new AbortController();
    const { signal } = this.#publishController;
    this.render();
    try {
      const video = $("#video");
      const { track, label } = await openSource(video, signal, sourceArgument);
      if (openSource === openCamera) await showCameraChoices(track);
      const onTransportChanged = (transport) => {
        if (!signal.aborted) setText($("#source"), `${label} · ${transport}`);
      };
      await this.publishVideo({ video, track, signal, onTransportChanged });
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      if (!signal.aborted) this.stop();
    }
  }
}

async function showCameraChoices(track) {
  const cameras = await listCameras();
  $("#cameras").replaceChildren(...cameras.map(({ label, deviceId }) => new Option(label, deviceId)));
  Object.assign($("#cameras"), { value: track.getSettings().deviceId, hidden: cameras.length < 2 });
}
