// DOM helpers. Text reaches the page only through textContent, so a user's text can never become markup.

const NOTICE_DURATION_MS = 8000;
let noticeTimer;

export const $ = (selector, root = document) => root.querySelector(selector);
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

/** "STEP_STATUS_OUT_OF_ORDER" gives "out of order". */
export const formatEnum = (constant) =>
  constant
    .replace(/^(\w+_STATUS|PHASE|KIND)_/, "")
    .replaceAll("_", " ")
    .toLowerCase();

/** Leaves unchanged text alone, so that it can be selected and a screen reader does not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** A copy of a template, with `texts` in its spans. */
export function cloneTemplate(id, ...texts) {
  const element = $(`template#${id}`).content.firstElementChild.cloneNode(true);
  const spans = element.querySelectorAll("span");
  texts.forEach((text, index) => setText(spans[index], text));
  return element;
}

export function showNotice(message) {
  setText($("#notice"), message);
  $("#notice").hidden = false;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => ($("#notice").hidden = true), NOTICE_DURATION_MS);
}

/** Calls `handleFile` with each selected file, even if the same file is selected twice. */
export function onFileSelected(input, handleFile) {
  input.onchange = () => {
    const [file] = input.files;
    input.value = "";
    return file && handleFile(file);
  };
}
