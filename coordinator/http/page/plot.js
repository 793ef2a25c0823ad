// Plots over a job's time or its steps. A `frame` is { from, to, resets, name }, and `name` words an x.
import { svg } from "./dom.js";
import { clock, number, orNow } from "./format.js";

export const LEFT = 56, RIGHT = 10;
const TOP = 20, BOTTOM = 20;

export const stepFrame = (from, to) => ({ from, to, resets: [], name: (step) => `step ${Math.round(step)}` });

// Round values that enclose the range.
export function ticks(least, most, smallestStep) {
  const rough = (most / 3 - least / 3) || Math.abs(most) / 3 || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(power * [1, 2, 5, 10].find((n) => n * power >= rough), smallestStep);
  const first = Math.floor(least / step);
  const count = Math.min(Math.max(Math.ceil(most / step) - first, 1), 6);
  return Array.from({ length: count + 1 }, (_, index) => (first + index) * step);
}

export function plot(frame, width, height, levels, draw, nameLevel = number) {
  const [least, most] = [levels[0], levels[levels.length - 1]];
  const place = (value, from, to, start, end) =>
    Math.round(10 * (start + ((end - start) * (value - from)) / (to - from || 1))) / 10;
  const x = (time) => place(time, frame.from, frame.to, LEFT, width - RIGHT);
  const y = (value) => place(value, least, most, height - BOTTOM, TOP);
  const label = (text, at, level, anchor) =>
    svg("text", { x: at, y: level, "text-anchor": anchor }, text);
  const grid = levels.map((level) => [
    svg("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(level), y2: y(level) }),
    label(nameLevel(level), LEFT - 6, y(level) + 4, "end"),
  ]);
  const resets = frame.resets.map(({ time, count, cause }) =>
    svg("g", { class: "reset" },
      svg("title", {}, `${clock(time)}: ${cause}`),
      svg("line", { x1: x(time), x2: x(time), y1: 16, y2: height - BOTTOM }),
      svg("circle", { cx: x(time), cy: 9, r: 8 }),
      label(count, x(time), 12.5, "middle")));
  return svg("svg", { class: "plot", role: "img", width, height },
    grid, draw(x, y), resets,
    label(frame.name(frame.from), LEFT, height - 4, "start"),
    label(frame.name(frame.to), width - RIGHT, height - 4, "end"));
}

export function worldSizePlot(frame, width, generations) {
  const most = Math.max(...generations.map((generation) => generation.world_size));
  return plot(frame, width, 130, ticks(0, most, 1), (x, y) => {
    const steps = generations.map((generation) =>
      `M${x(orNow(generation.started_at))} ${y(0)}V${y(generation.world_size)}` +
      `H${x(Math.min(orNow(generation.ended_at), frame.to))}V${y(0)}`);
    return ["area", "line"].map((kind) => svg("path", { class: kind, d: steps.join("") }));
  });
}

// A point is [x, mean, least, most]. The band shows what the mean hides.
export function seriesPlot(frame, points, width) {
  const column = (index) => points.map((point) => point[index]);
  const levels = ticks(Math.min(...column(2)), Math.max(...column(3)), 0);
  return plot(frame, width, 140, levels, (x, y) => {
    const trace = (index) => points.map((point) => `${x(point[0])},${y(point[index])}`);
    const [lastTime, lastMean] = points[points.length - 1];
    const probe = ([time, mean]) =>
      svg("rect", { class: "probe", x: x(time) - 2, y: TOP, width: 4, height: y(levels[0]) - TOP },
        svg("title", {}, `${frame.name(time)}: ${number(mean)}`));
    return [
      svg("polygon", { class: "area", points: [...trace(2), ...trace(3).reverse()].join(" ") }),
      svg("polyline", { class: "line", points: trace(1).join(" ") }),
      svg("circle", { class: "dot", cx: x(lastTime), cy: y(lastMean), r: 2.5 }),
      points.map(probe),
    ];
  });
}
