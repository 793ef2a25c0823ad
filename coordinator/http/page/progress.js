// A job's steps: each rank's own time, its waits, and where the rest of the time went.
import { html, styled, svg } from "./dom.js";
import { duration, percent, seconds } from "./format.js";
import { LEFT, RIGHT, plot, stepFrame, ticks } from "./plot.js";

const CAUSES = {
  reset: "Resets", startup: "Start-up", imports: "Imports", loading: "Loading", saving: "Saving",
  pauses: "Pauses", repeated: "Steps done again", shutdown: "Shutting down",
};
const MAP_HEIGHT = 128, ROW_HEIGHT_MAX = 22, LABEL_HEIGHT = 12;

const nameOf = ({ first_rank: first, ranks }) =>
  ranks === 1 ? `rank ${first}` : `ranks ${first}–${first + ranks - 1}`;
const noSteps = () => styled("faint", "muster has seen no step yet.");

// All ranks take a step together, so only the time outside collectives tells them apart.
function ownTimes(history, row) {
  return history.steps.flatMap((step, at) =>
    row.step_seconds[at] === null ? [] : [[step, row.step_seconds[at] - (row.wait_seconds[at] || 0)]]);
}

export function ownTimePlot(history, width) {
  const mean = (points) => points.reduce((sum, [, own]) => sum + own, 0) / points.length;
  const lines = history.rows.map((row) => ({ row, points: ownTimes(history, row) }))
    .filter(({ points }) => points.length).sort((a, b) => mean(a.points) - mean(b.points));
  if (!lines.length) return noSteps();
  const slowest = lines[lines.length - 1];
  const most = Math.max(...lines.flatMap(({ points }) => points.map(([, own]) => own)));
  const frame = stepFrame(history.steps[0], history.steps[history.steps.length - 1]);
  return [
    plot(frame, width, 150, ticks(0, most, 0), (x, y) => lines.map((line) =>
      svg("polyline", {
        class: line === slowest ? "line" : "line other",
        points: line.points.map(([step, own]) => `${x(step)},${y(own)}`).join(" "),
      }, svg("title", {}, nameOf(line.row)))), seconds),
    lines.length > 1 && html("p", { class: "faint" }, "A line for each rank. The slowest is ",
      styled("note", nameOf(slowest.row)), `, at ${seconds(mean(slowest.points))}.`),
  ];
}

export function waitMap({ steps, rows }, width) {
  if (!steps.length || !rows.length) return noSteps();
  const tall = Math.min(MAP_HEIGHT / rows.length, ROW_HEIGHT_MAX);
  const wide = (width - LEFT - RIGHT) / steps.length, bottom = tall * rows.length;
  const cell = (row, line) => (step, at) => {
    const [took, waited] = [row.step_seconds[at], row.wait_seconds[at]];
    if (!took || waited === null) return null;
    const share = Math.min(waited / took, 1);
    return svg("rect", {
      class: "cell", x: LEFT + at * wide, y: line * tall, width: wide, height: tall - (tall > 6),
      "fill-opacity": (0.05 + 0.95 * share).toFixed(2),
    }, svg("title", {}, `${nameOf(row)}, step ${step}: waited ${percent(share)}`));
  };
  const label = (text, x, y, anchor) => svg("text", { x, y, "text-anchor": anchor }, text);
  const isLabelled = (line) => line % Math.ceil(LABEL_HEIGHT / tall) === 0;
  return [
    svg("svg", { class: "plot", role: "img", width, height: bottom + 20 },
      rows.map((row, line) => steps.map(cell(row, line))),
      rows.map((row, line) =>
        isLabelled(line) && label(`rank ${row.first_rank}`, LEFT - 6, (line + 0.5) * tall + 4, "end")),
      label(`step ${steps[0]}`, LEFT, bottom + 16, "start"),
      label(`step ${steps[steps.length - 1]}`, width - RIGHT, bottom + 16, "end")),
    html("p", { class: "faint" },
      "More colour is more waiting. A pale row is the rank that the others wait for."),
  ];
}

export function lostTime({ lost_seconds: lost }) {
  const losses = Object.entries(lost || {}).filter(([, time]) => time > 0).sort((a, b) => b[1] - a[1]);
  if (!lost) return styled("faint", "Unknown, since muster has seen no step.");
  if (!losses.length) return styled("faint", "None so far.");
  const bar = (time) => svg("svg", { class: "bar", width: "100%", height: 10 },
    svg("rect", { width: `${(100 * time) / losses[0][1]}%`, height: 10, rx: 2 }));
  return html("div", { class: "bars" }, losses.map(([cause, time]) =>
    [styled("", CAUSES[cause] || cause), bar(time), styled("", duration(1000 * time))]));
}
