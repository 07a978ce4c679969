// Each watch's row, and its region over the video.

import { $, formatPercent, cloneTemplate, formatEnum, setText } from "./dom.js";
import { drawTimeline } from "./timeline.js";

const PHASE_LABELS = {
  unknown: "not sure yet",
  background: "not in view",
  initial: "not begun",
  transitioning: "under way",
  end: "done",
};
const VERIFICATION_LABELS = {
  VERIFICATION_STATUS_PENDING: "verifying",
  VERIFICATION_STATUS_LATE: "verifier late",
  VERIFICATION_STATUS_UNAVAILABLE: "verifier unavailable",
};

// Rows are kept between frames, so that a press or the focus is not lost to a redraw.
const elementsByWatchId = new Map();

/** `watchActions` maps the name of each of a row's buttons to a function of the watch's id. */
export function showWatches(streamModel, teachingSession, watchActions) {
  for (const [id, { row, box }] of elementsByWatchId) {
    if (streamModel.watches.has(id)) continue;
    row.remove();
    box.remove();
    elementsByWatchId.delete(id);
  }
  for (const [id, watch] of streamModel.watches) {
    const { row, box } = elementsByWatchId.get(id) ?? addWatchElements(id, watchActions);
    const { phase, label, detail } = describeWatch(watch);
    row.dataset.phase = box.dataset.phase = phase;
    setText($(".name", row), id || watch.state.change);
    setText($(".pill", row), label);
    setText($(".note", row), detail);
    $(".note", row).title = watch.state.verificationError || detail;
    setText($("span", box), `${id || watch.state.change} · ${label}`);
    positionRegion(box, streamModel.isLive && watch.region);
    drawTimeline($("canvas", row), watch, streamModel.offset, teachingSession?.watchId === id && teachingSession.span);
  }
  $("#axis").hidden = !elementsByWatchId.size;
}

function addWatchElements(id, watchActions) {
  const row = cloneTemplate("watch");
  const box = cloneTemplate("region");
  $(".tools", row).hidden = !id;
  for (const button of row.querySelectorAll("button")) button.onclick = () => watchActions[button.name](id);
  $("#watches").append(row);
  $("#regions").append(box);
  elementsByWatchId.set(id, { row, box });
  return { row, box };
}

function describeWatch({ state, progress }) {
  const phase = formatEnum(state.phase);
  const details = [
    phase === "transitioning" && `${formatPercent(progress)} along`,
    !["transitioning", "unknown"].includes(phase) && `${formatPercent(state.confidence)} sure`,
    state.cycle > 1 && `cycle ${state.cycle}`,
    state.confirmedBy && `confirmed by ${state.confirmedBy}`,
    VERIFICATION_LABELS[state.verification],
  ];
  const label = phase === "end" && !state.witnessed ? "found done" : PHASE_LABELS[phase];
  return { phase, label, detail: details.filter(Boolean).join(" · ") };
}

function positionRegion(box, region) {
  box.hidden = !region;
  if (!region) return;
  const { left, top, right, bottom } = region;
  box.style.inset = [top, 1 - right, 1 - bottom, left].map((fraction) => `${100 * fraction}%`).join(" ");
}
