// The line plots, and the marks on the timeline.
import { colour } from "./api.js";

function penFor(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return [pen, canvas.clientWidth, canvas.clientHeight];
}

// Each line is [colour name, values]. A null value is a gap.
export function plot(canvas, lines, footnote = "") {
  const [pen, width, height] = penFor(canvas);
  const known = lines.flatMap(([, values]) => values.filter((value) => value !== null));
  pen.font = "11px system-ui";
  pen.fillStyle = colour("faint");
  if (!known.length) return pen.fillText("not measured on this link", 8, height / 2);
  const [low, high] = [Math.floor(Math.min(0, ...known)), Math.ceil(Math.max(1, ...known))];
  pen.fillText(high, 4, 13);
  pen.fillText(low, 4, height - 5);
  pen.lineWidth = 1.5;
  for (const [name, values] of lines) {
    pen.strokeStyle = colour(name);
    pen.beginPath();
    values.forEach((value, at) => {
      const x = 34 + ((width - 40) * at) / Math.max(1, values.length - 1);
      const y = height - 8 - ((height - 16) * (value - low)) / (high - low);
      if (value !== null) pen[at && values[at - 1] !== null ? "lineTo" : "moveTo"](x, y);
    });
    pen.stroke();
  }
  pen.textAlign = "right";
  pen.fillText(footnote, width - 6, 13);
}

export function markTimeline(canvas, events, fromMs, toMs, health) {
  const [pen, width, height] = penFor(canvas);
  const x = (timeMs) => (width * (timeMs - fromMs)) / Math.max(1, toMs - fromMs);
  for (const what of ["camera", "link"]) {
    pen.fillStyle = colour(`${what}_lost`);
    const band = (start, end) => pen.fillRect(x(start), 0, Math.max(2, x(end) - x(start)), height);
    let lostMs = fromMs;
    for (const event of events) {
      if (event.type === `${what}_lost`) lostMs = event.time_ms;
      if (event.type === `${what}_back`) band(lostMs, event.time_ms);
    }
    if (health === `${what} lost`) band(lostMs, toMs);
  }
  for (const event of events.filter(({ type }) => type === "appeared" || type === "entered_zone")) {
    pen.fillStyle = colour(event.kind);
    pen.fillRect(x(event.time_ms), event.zone ? 0 : height / 2, 1.5, height);
  }
}
