// The next change, the procedure and the history.

import { $, formatPercent, cloneTemplate, formatEnum, setText } from "./dom.js";
import { seconds } from "./statecast.js";

const MAX_ALTERNATIVE_COUNT = 3;
const KIND_DESCRIPTIONS = {
  activate: "Something is switched on",
  deactivate: "Something is switched off",
  deposit: "Something is put in place",
  remove: "Something is taken out",
  construct: "Parts are joined",
  deconstruct: "Something is taken apart",
  deform: "Something changes shape",
  other: "Some other change",
  none: "No object changes",
};

const formatAction = ({ verb, noun }) => `${verb} ${noun}`.trim();
const formatOffset = (offset) => `${Math.floor(offset / 60)}:${String(Math.floor(offset % 60)).padStart(2, "0")}`;

export function showAnticipation({
  kinds = [],
  actions = [],
  timeToNext,
  historyLength,
  usedVideo,
  usedProcedure,
} = {}) {
  const minSeconds = Math.round(seconds(timeToNext?.p10));
  const maxSeconds = Math.round(seconds(timeToNext?.p90));
  const inputs = [historyLength && "history", usedVideo && "video", usedProcedure && "procedure"].filter(Boolean);
  const [topAction, ...alternatives] = actions;
  setText($("#basis"), inputs.length ? `from ${inputs.join(", ")}` : "only what is usual");
  setText($("#likeliest .clipped"), topAction ? formatAction(topAction) : "");
  setText($("#likeliest .note"), topAction ? formatPercent(topAction.probability) : "");
  setText(
    $("#when"),
    timeToNext && historyLength ? `likely ${minSeconds} to ${maxSeconds} s after the last action began` : "",
  );
  $("#kinds").replaceChildren(
    ...kinds.map(({ kind, probability }) => {
      const row = cloneTemplate("kind", formatEnum(kind), formatPercent(probability));
      row.title = KIND_DESCRIPTIONS[formatEnum(kind)];
      row.style.setProperty("--share", probability / kinds[0].probability);
      return row;
    }),
  );
  $("#actions").replaceChildren(
    ...alternatives
      .slice(0, MAX_ALTERNATIVE_COUNT)
      .map((action) => cloneTemplate("action", formatAction(action), formatPercent(action.probability))),
  );
}

export function showProcedure({ name, steps = [], currentStepId, round } = {}, setStep) {
  setText($("#procedure-name"), [name, round > 1 && `round ${round}`].filter(Boolean).join(" · "));
  $("#remove-procedure").hidden = !steps.length;
  $("#steps").replaceChildren(
    ...steps.map(({ id, title, change, status }) => {
      const row = cloneTemplate("step", title || change, formatEnum(status).replace("blocked", ""));
      row.dataset.status = formatEnum(status);
      if (id === currentStepId) row.ariaCurrent = "step";
      $("button", row).onclick = () => setStep(id);
      return row;
    }),
  );
}

export function showHistory(history) {
  const rows = history.map((action) => {
    const details = `${formatEnum(action.kind)} · ${action.reported ? "reported" : "seen"}`;
    return cloneTemplate("history-entry", formatOffset(seconds(action.startOffset)), formatAction(action), details);
  });
  $("#history").replaceChildren(...rows.reverse());
}
