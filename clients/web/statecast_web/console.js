// Connects the page's controls and panels to a server.

import { $, showNotice, onFileSelected, formatEnum, setText } from "./dom.js";
import { pollLoad } from "./load_panel.js";
import { showHistory, showAnticipation, showProcedure } from "./panels.js";
import { StreamModel } from "./stream_model.js";
import { sendVideo } from "./video_sender.js";
import { VideoPanel } from "./video_panel.js";
import { Statecast } from "./statecast.js";
import { TeachingSession } from "./teaching.js";
import { showWatches } from "./watches.js";

const DEFAULT_STREAM = "camera";
const MAX_FILE_BYTES = 8 << 20;

const statecast = new Statecast(location.origin);
let streamModel = new StreamModel();
let connectionStatus = "connecting"; // Empty while events are arriving.
let stream;
let subscriptionController;
let teachingSession;
let animationFrameId;

const callStream = (method, request) => statecast.call(method, { stream, ...request });
const videoPanel = new VideoPanel(publishVideo, () => !connectionStatus && streamModel.isLive);
const watchActions = {
  reset: (watchId) => callStream("ResetWatch", { watchId }),
  remove: (watchId) => callStream("RemoveWatch", { watchId }),
  teach(watchId) {
    endTeaching();
    teachingSession = new TeachingSession(watchId, callStream);
  },
};

async function startConsole() {
  const hashParameters = new URLSearchParams(location.hash.slice(1));
  // The token leaves the address bar at once, and is forgotten with the tab.
  if (hashParameters.has("token")) sessionStorage.setItem("token", hashParameters.get("token"));
  hashParameters.delete("token");
  history.replaceState(null, "", `#${hashParameters}`);
  statecast.token = sessionStorage.getItem("token") ?? "";
  const names = await listStreams();
  await subscribeToStream(hashParameters.get("stream") || names[0] || DEFAULT_STREAM);
}

async function listStreams() {
  // A token that may only publish cannot list.
  const { streams = [] } = await statecast.call("ListStreams").catch(() => ({}));
  $("#streams").replaceChildren(...streams.map(({ name }) => new Option(name, name)));
  return streams.map(({ name }) => name);
}

async function subscribeToStream(name) {
  if (name !== stream) videoPanel.stop();
  subscriptionController?.abort();
  subscriptionController = new AbortController();
  const { signal } = subscriptionController;
  endTeaching();
  stream = name;
  streamModel = new StreamModel();
  $("#stream").value = name;
  document.title = `${name} · Statecast`;
  setConnectionStatus("connecting");
  showPanels();
  let finalStatus = "not connected";
  try {
    const onConnected = (connected) => setConnectionStatus(connected ? "" : "reconnecting");
    for await (const event of statecast.events(name, { observations: true, signal, onConnected })) handleEvent(event);
    finalStatus = "deleted";
  } finally {
    if (!signal.aborted) {
      subscriptionController = undefined;
      setConnectionStatus(finalStatus);
    }
  }
}

function handleEvent(event) {
  streamModel.applyEvent(event);
  if (event.snapshot?.reset) showNotice("Reconnected. Events in between may have been missed.");
  if (event.snapshot || !streamModel.watches.has(teachingSession?.watchId)) endTeaching();
  teachingSession?.update(streamModel);
  if (event.snapshot || event.anticipation || event.procedure || event.step || event.action) showPanels();
  scheduleRedraw();
}

function setConnectionStatus(state) {
  connectionStatus = state;
  scheduleRedraw();
}

function endTeaching() {
  teachingSession?.close();
  teachingSession = undefined;
}

function showPanels() {
  showAnticipation(streamModel.anticipation);
  showProcedure(streamModel.procedure, (stepId) => callStream("SetStep", { stepId }));
  showHistory(streamModel.history);
}

function scheduleRedraw() {
  cancelAnimationFrame(animationFrameId);
  animationFrameId = requestAnimationFrame(() => {
    const status = connectionStatus || formatEnum(streamModel.status).replace("disconnected", "no video");
    $("#status").dataset.status = status;
    setText($("#status"), status);
    document.body.classList.toggle("stale", Boolean(connectionStatus));
    setText(
      $("#lag b"),
      connectionStatus || streamModel.lagMilliseconds === undefined ? "" : `${streamModel.lagMilliseconds} ms`,
    );
    videoPanel.render();
    showWatches(streamModel, teachingSession, watchActions);
  });
}

/** Using a stream that was deleted creates it again. */
function recreateDeletedStream() {
  if (connectionStatus === "deleted") subscribeToStream(stream);
}

function publishVideo(source) {
  recreateDeletedStream();
  return sendVideo(statecast, stream, source);
}

async function addWatch(watch) {
  recreateDeletedStream();
  const button = $("#add-watch .primary");
  Object.assign(button, { disabled: true, textContent: "Adding…" }); // New words take longer.
  try {
    await statecast.addWatch(stream, watch);
    $("#add-watch").reset();
  } finally {
    Object.assign(button, { disabled: false, textContent: "Watch" });
  }
}

async function readAsBase64(file) {
  if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is too large to be a procedure or a .change file.`);
  return btoa(Array.from(new Uint8Array(await file.arrayBuffer()), (byte) => String.fromCharCode(byte)).join(""));
}

function showError(error) {
  if (error.status !== 401) return showNotice(error.message);
  setText($("#sign-in .note"), statecast.token ? error.message : "It printed one when it started.");
  $("#sign-in").showModal();
}

// Handlers do not catch errors: this listener shows every unhandled rejection to the user.
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showError(event.reason);
});
addEventListener("hashchange", startConsole);
addEventListener("resize", scheduleRedraw);
for (const button of document.querySelectorAll("[data-opens]")) {
  button.onclick = () => $(`#${button.dataset.opens}`).click();
}
$("#sign-in form").onsubmit = ({ target }) => {
  sessionStorage.setItem("token", target.token.value.trim());
  target.reset();
  startConsole();
};
$("#stream").onfocus = listStreams;
$("#stream").onchange = $("#choose-stream").onsubmit = (event) => {
  event.preventDefault();
  const name = $("#stream").value;
  if (!name || (name === stream && subscriptionController)) return;
  history.replaceState(null, "", `#${new URLSearchParams({ stream: name })}`);
  subscribeToStream(name);
};
$("#add-watch").onsubmit = (event) => {
  event.preventDefault();
  addWatch(event.target.change.value);
};
$("#mark").onclick = async () => teachingSession.markBoundary(streamModel);
$("#end-teaching").onclick = endTeaching;
$("#remove-procedure").onclick = () => callStream("RemoveProcedure");
onFileSelected($("#change-file"), async (file) => addWatch({ taught: await readAsBase64(file) }));
onFileSelected($("#procedure-file"), async (file) => {
  recreateDeletedStream();
  await callStream("SetProcedure", { procedure: await readAsBase64(file) });
});
startConsole();
pollLoad(statecast, () => (connectionStatus ? undefined : stream));
