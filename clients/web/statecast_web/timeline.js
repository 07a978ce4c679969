// One watch's last half minute: each frame's probabilities, stacked, above a band of the phases that were decided.

import { formatEnum } from "./dom.js";
import { TIMELINE_SECONDS } from "./stream_model.js";

const BAND_HEIGHT_PX = 10;
const GAP_PX = 4;
const STACKED_PHASES = ["end", "transitioning", "initial"];

const sumProbabilities = (sample, phaseCount) =>
  STACKED_PHASES.slice(0, phaseCount).reduce((sum, phase) => sum + sample[phase], 0);

export function drawTimeline(canvas, { spans, samples }, currentOffset, markedSpan) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const getX = (offset) => width * (1 - (currentOffset - offset) / TIMELINE_SECONDS);
  const chartHeight = height - BAND_HEIGHT_PX - GAP_PX;
  const fillPath = (colour, alpha, buildPath) => {
    Object.assign(context, { fillStyle: style.getPropertyValue(`--${colour}`), globalAlpha: alpha });
    context.beginPath();
    buildPath();
    context.fill();
  };

  fillPath("well", 1, () => {
    context.roundRect(0, 0, width, chartHeight, 4);
    context.roundRect(0, height - BAND_HEIGHT_PX, width, BAND_HEIGHT_PX, 3);
  });
  STACKED_PHASES.forEach((phase, phaseIndex) => {
    const getEdgePoints = (phaseCount) =>
      samples.map((sample) => [getX(sample.offset), chartHeight * (1 - sumProbabilities(sample, phaseCount))]);
    fillPath(phase, 0.6, () =>
      [...getEdgePoints(phaseIndex + 1), ...getEdgePoints(phaseIndex).reverse()].forEach((point) =>
        context.lineTo(...point),
      ),
    );
  });
  spans.forEach(({ phase, startOffset }, index) => {
    const length = Math.max(getX(spans[index + 1]?.startOffset ?? currentOffset) - getX(startOffset) - 1.5, 0);
    fillPath(formatEnum(phase), 1, () =>
      context.roundRect(getX(startOffset), height - BAND_HEIGHT_PX, length, BAND_HEIGHT_PX, 3),
    );
  });
  if (markedSpan)
    fillPath("ink", 0.25, () =>
      context.rect(getX(markedSpan.start), 0, getX(markedSpan.end ?? currentOffset) - getX(markedSpan.start), height),
    );
}
