// One job: its progress, its size over time, its metrics, why it was reset, its ranks and its log.
import { ask, badge, card, figure, fill, html, pagedList, refreshNow, styled, table } from "./dom.js";
import { clock, duration, goodput, number, orNow, rate, sizeRange } from "./format.js";
import { seriesPlot, stepFrame, worldSizePlot } from "./plot.js";
import { lostTime, ownTimePlot, waitMap } from "./progress.js";

const TERMINAL_CODES = /\p{Cc}\[[0-9;?]*[A-Za-z]|(?!\t)\p{Cc}/gu;
const PLOT_MIN_WIDTH = 360, PLOT_GAP = 12;

const RANK_COLUMNS = {
  Rank: (rank) => rank.rank,
  State: (rank) => badge(rank.is_stopped ? "stopped" : rank.state),
  Host: (rank) => rank.host,
  Step: (rank) => rank.step,
  Wait: (rank) => rank.wait !== null && `${Math.round(100 * rank.wait)}%`,
  Local: (rank) => rank.local_rank,
  Node: (rank) => rank.node_rank,
  PID: (rank) => rank.pid,
  GPUs: (rank) => rank.gpus.join(" "),
  Exit: (rank) => (rank.signal ? `signal ${rank.signal}` : rank.exit_code),
};

const RESET_COLUMNS = {
  "#": (reset) => styled("warn", reset.count),
  Time: (reset) => styled("tight", clock(reset.time)),
  Ranks: (reset) => styled("tight", `${reset.from} → ${reset.to}`),
  Took: (reset) => (reset.seconds === null ? "…" : duration(1000 * reset.seconds)),
  Cause: (reset) => reset.cause,
};

function resetsOf({ generations, ended_at: jobEnd }) {
  return generations.flatMap((ended, index) => {
    const next = generations[index + 1];
    if (!ended.ended_at || (!next && jobEnd)) return [];
    const time = Date.parse(ended.ended_at);
    return {
      time, count: ended.generation + 1, cause: ended.cause, from: ended.world_size,
      to: next ? next.world_size : "…", seconds: next ? next.reset_seconds : null,
    };
  });
}

// Reports bear their hosts' times, which may lie a little outside the job's.
function frameOf(job, series) {
  const times = series.flatMap(({ points }) => points.map(([time]) => time));
  const start = orNow(job.generations.length > 0 && job.generations[0].started_at);
  return {
    from: Math.min(start, ...times), to: Math.max(orNow(job.ended_at), ...times), resets: resetsOf(job),
    name: clock,
  };
}

function heading(job) {
  const command = job.command.map((word) => (/^[\w@%+=:,./*-]+$/.test(word) ? word : `'${word}'`));
  return [
    html("h1", {}, `Job ${job.id}`, job.name && `: ${job.name}`, badge(job.state)),
    job.detail && html("p", {}, job.detail),
    html("p", { class: "faint scroll" }, html("code", {}, command.join(" "))),
  ];
}

function summary(job) {
  const ran = job.started_at ? duration(orNow(job.ended_at) - Date.parse(job.started_at)) : "–";
  return [
    figure("World size", job.world_size, `wants ${sizeRange(job)}`),
    figure("Step", job.step === null ? "–" : job.step, rate(job)),
    figure("Goodput", goodput(job), "spent on steps that were kept"),
    figure("Resets", job.resets, `${job.failures} for a failure`),
    figure("Run time", ran, `after waiting ${duration(1000 * job.waited_seconds)}`),
    figure("Priority", job.priority, `${job.preemptible ? "preemptible, " : ""}for ${job.owner}`),
  ];
}

function rootCause({ last_failure: failure, blacklist }) {
  if (!failure) return styled("faint", "Nothing has failed.");
  const victims = failure.victims.length;
  return [
    html("p", { class: "bad" }, failure.summary),
    html("p", { class: "faint" }, `${clock(failure.at)}, in generation ${failure.generation}`,
      victims > 0 && `; ${victims} more ended because of it`),
    blacklist.map(({ host, until }) =>
      html("p", { class: "warn" }, `${host} is excluded`, until && ` until ${clock(until)}`)),
    html("pre", {}, failure.message.split("\n").map((line) => `${line.replace(TERMINAL_CODES, "")}\n`)),
  ];
}

// A report's `step` is the x of the numbers beside it. A number that has none stays on the clock.
function placed(points, frame, series) {
  const steps = new Map(series.flatMap((each) => (each.name === "step" ? each.points : [])));
  if (!points.every(([time]) => steps.has(time))) return [frame, points];
  return [
    stepFrame(Math.min(...steps.values()), Math.max(...steps.values())),
    points.map(([time, ...values]) => [steps.get(time), ...values]),
  ];
}

function metricPlots(timeline, frame, room) {
  const shown = timeline.series.filter(({ name }) => name !== "step" || timeline.series.length === 1);
  const fitting = Math.max(Math.floor((room + PLOT_GAP) / (PLOT_MIN_WIDTH + PLOT_GAP)), 1);
  const width = Math.floor((room + PLOT_GAP) / Math.min(fitting, shown.length)) - PLOT_GAP;
  if (!shown.length) return styled("faint", "Numbers given to muster.report() are plotted here.");
  return [
    shown.map(({ name, last, points }) =>
      html("div", {},
        html("p", {}, name, html("b", { class: typeof last === "number" ? "" : "bad" }, number(last))),
        points.length > 0 && seriesPlot(...placed(points, frame, timeline.series), width))),
    timeline.omits_series && styled("faint", "There are more; muster events has them all."),
  ];
}

function logLine(line) {
  const text = `${line.text.replace(TERMINAL_CODES, "")}\n`;
  if (line.kind) return styled("warn", `muster: ${text}`);
  const speaker = { "-1": "newcomer", "-2": "agent" }[line.rank] || `rank ${line.rank}`;
  return [styled("faint", `[${line.host} ${speaker}] `), text];
}

function logTail(path) {
  const body = html("pre", { id: "log", class: "scroll" });
  const rank = html("input", { type: "number", min: 0, placeholder: "Rank", "aria-label": "Rank" });
  rank.oninput = refreshNow;

  async function refresh() {
    const { lines } = await ask(path, { rank: rank.validity.valid ? rank.value : "", limit: 200 });
    const follows = body.scrollHeight - body.scrollTop - body.clientHeight < 20;
    fill(body, lines.length ? lines.map(logLine) : styled("faint", "No output yet."));
    if (follows) body.scrollTop = body.scrollHeight;
  }
  return { node: card("Log", body, rank), refresh };
}

export function jobPage(id) {
  const path = `jobs/${id}`;
  const head = html("div", {});
  const figures = html("div", { class: "figures" });
  const size = html("div", { id: "size" });
  const plots = html("div", { id: "plots", class: "plots" });
  const [own, waits, lost] = ["own", "waits", "lost"].map((name) => html("div", { id: name }));
  const resets = html("div", { id: "resets", class: "scroll" });
  const cause = html("div", { id: "cause", class: "scroll" });
  const log = logTail(`${path}/log`);
  const ranks = pagedList({
    title: "Ranks", path: `${path}/ranks`, columns: RANK_COLUMNS, limit: 16, hint: "Host",
    ifEmpty: "It has no ranks now.",
  });

  async function refresh() {
    const [job, timeline, history] = await Promise.all(
      [ask(path), ask(`${path}/timeline`), ask(`${path}/steps`), ranks.refresh(), log.refresh()]);
    const frame = frameOf(job, timeline.series);
    fill(head, heading(job));
    fill(figures, summary(job));
    fill(size, job.generations.length
      ? worldSizePlot(frame, size.clientWidth - 1, job.generations) : styled("faint", "It has not started."));
    fill(own, ownTimePlot(history, own.clientWidth - 1));
    fill(waits, waitMap(history, waits.clientWidth - 1));
    fill(lost, lostTime(job));
    fill(plots, metricPlots(timeline, frame, plots.clientWidth - 1));
    fill(resets, table(RESET_COLUMNS, [...frame.resets].reverse(), "There have been none."));
    fill(cause, rootCause(job));
    if (!timeline.complete) refreshNow();
  }
  const pair = (...cards) => html("div", { class: "pair" }, cards);
  const nodes = [
    head, figures,
    pair(card("Time of a step, without waits", own), card("Waits in collectives", waits)),
    pair(card("World size", size), card("Lost time", lost)),
    card("Reported metrics", plots),
    pair(card("Resets", resets), card("Root cause of the last failure", cause)),
    pair(ranks.node, log.node),
  ];
  return { nodes, refresh };
}
