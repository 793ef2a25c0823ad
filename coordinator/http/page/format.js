// Numbers and times, as people read them.

let skew = 0;

// Spans are measured on the coordinator's clock, which the browser's may not agree with.
export function setClock(time) {
  skew = Date.parse(time) - Date.now();
}

export const now = () => Date.now() + skew;
export const orNow = (time) => (time ? Date.parse(time) : now());

export function duration(ms) {
  const seconds = Math.max(ms, 0) / 1000;
  const two = (value, larger, ratio, smaller) =>
    Math.floor(value / ratio) + larger + String(Math.floor(value % ratio)).padStart(2, "0") + smaller;
  if (seconds < 1) return `${Math.round(seconds * 1000)}ms`;
  if (seconds < 60) return `${seconds.toFixed(1)}s`;
  if (seconds < 3600) return two(seconds, "m", 60, "s");
  if (seconds < 86400) return two(seconds / 60, "h", 60, "m");
  return two(seconds / 3600, "d", 24, "h");
}

export const seconds = (time) => (time < 1 ? `${number(1000 * time)}ms` : `${number(time)}s`);

export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  const day = isToday ? "" : `${date.toLocaleDateString([], { month: "short", day: "numeric" })} `;
  return day + date.toLocaleTimeString([], { hourCycle: "h23" });
}

export function number(value) {
  if (typeof value !== "number") return value;
  const size = Math.abs(value);
  if (size >= 1e6 || (size > 0 && size < 1e-3)) return value.toExponential(2);
  return String(size >= 1000 ? Math.round(value) : Number(value.toPrecision(4)));
}

export const gibibytes = (bytes) => Math.round(bytes / 2 ** 30);
export const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(1)}%`);

export const goodput = (job) =>
  job.goodput === null ? "unknown" : (job.goodput_is_upper_bound ? "≤ " : "") + percent(job.goodput);

export function rate({ steps_per_second: steps }) {
  if (!steps) return "";
  return steps >= 1 ? `${Number(steps.toPrecision(3))} steps/s` : `${duration(1000 / steps)} a step`;
}

export function sizeRange({ min, max, unit }) {
  if (min === max) return `${min} ${min === 1 ? unit.slice(0, -1) : unit}`;
  return max === null ? `${min} or more ${unit}` : `${min} to ${max} ${unit}`;
}
