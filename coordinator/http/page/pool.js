// The first page: the pool, its jobs with the queue, its hosts and the latest events.
import { ask, badge, card, figure, fill, html, jobLink, pagedList, styled, svg, table } from "./dom.js";
import { clock, duration, gibibytes, goodput, now, rate, sizeRange } from "./format.js";

const memory = (total, free) => `${gibibytes(total - free)} / ${gibibytes(total)} GiB`;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

function gpuBar(gpu) {
  const used = gpu.fault ? 16 : Math.round(16 - (16 * gpu.memory_free) / gpu.memory_total) || 0;
  const facts = [gpu.id, gpu.model, memory(gpu.memory_total, gpu.memory_free), gpu.fault];
  return svg("svg", { class: gpu.fault ? "gpu bad" : "gpu", width: 8, height: 16 },
    svg("title", {}, facts.filter(Boolean).join(", ")),
    svg("rect", { width: 8, height: 16 }),
    svg("rect", { y: 16 - used, width: 8, height: used }));
}

function gpuMemory({ gpus }) {
  const total = sum(gpus.map((gpu) => gpu.memory_total));
  const free = sum(gpus.map((gpu) => gpu.memory_free));
  return gpus.length > 0 && styled("tight", gpus.map(gpuBar), " ", total > 0 && memory(total, free));
}

const cooldown = ({ job, until }) =>
  html("div", { class: "warn" },
    jobLink(job, `job ${job}`), until ? `, ${duration(Date.parse(until) - now())} left` : "");

const HOST_COLUMNS = {
  Host: (host) => host.name,
  State: (host) => badge(host.state),
  Address: (host) => host.address,
  "Slots used": (host) => `${host.slots_used} / ${host.slots}`,
  "GPU memory used": gpuMemory,
  Cooldowns: (host) => host.cooldowns.map(cooldown),
  Labels: (host) => host.labels.join(" "),
  Reason: (host) => styled("faint", host.reason),
};

const JOB_COLUMNS = {
  Job: (job) => jobLink(job.id, `${job.id} ${job.name}`),
  State: (job) => styled("tight", badge(job.state), job.queue_position && ` #${job.queue_position}`),
  Owner: (job) => job.owner,
  Priority: (job) => job.priority,
  Ranks: (job) => job.world_size,
  Wants: (job) => styled("tight", sizeRange(job)),
  Waited: (job) => duration(1000 * job.waited_seconds),
  Resets: (job) => job.resets,
  Step: (job) => styled("tight", job.step, " ", styled("faint", rate(job))),
  Goodput: (job) => job.started_at && styled("tight", goodput(job)),
  Detail: (job) => styled("faint", job.detail),
};

const EVENT_COLUMNS = {
  Time: (event) => styled("tight faint", clock(event.time)),
  Job: (event) => event.job && jobLink(event.job, event.job),
  Event: (event) => event.text,
};

function summary(pool) {
  const idle = Object.entries(pool.hosts).filter(([state, count]) => count && state !== "ready");
  return [
    figure("Hosts ready", `${pool.hosts.ready} / ${sum(Object.values(pool.hosts))}`,
      idle.map(([state, count]) => `${count} ${state}`).join(", ")),
    figure("Slots used", `${pool.slots_used} / ${pool.slots}`),
    pool.gpus > 0 && figure("GPU memory used", memory(pool.gpu_memory_total, pool.gpu_memory_free),
      `${pool.gpus} GPUs, ${pool.gpus_faulty} faulty`),
    figure("Jobs running", pool.jobs.running),
    figure("Jobs queued", pool.jobs.queued, pool.jobs.waiting > 0 && `${pool.jobs.waiting} waiting`),
  ];
}

export function poolPage() {
  const figures = html("div", { class: "figures" });
  const events = html("div", { class: "scroll" });
  const jobs = pagedList({
    title: "Jobs and queue", path: "jobs", columns: JOB_COLUMNS, limit: 15, hint: "Name or owner",
    states: ["running", "queued", "waiting", "succeeded", "failed", "cancelled"],
    ifEmpty: "No jobs yet. Start one with muster submit.",
  });
  const hosts = pagedList({
    title: "Hosts", path: "hosts", columns: HOST_COLUMNS, hint: "Name, address or label",
    states: ["ready", "draining", "drained", "unhealthy", "unlisted", "absent", "lost"],
    ifEmpty: "No hosts yet. Start muster agent on each.",
  });

  async function refresh(pool) {
    fill(figures, summary(pool));
    const [latest] = await Promise.all([ask("events"), jobs.refresh(), hosts.refresh()]);
    fill(events, table(EVENT_COLUMNS, latest.events.reverse(), "Nothing has happened yet."));
  }
  return { nodes: [figures, jobs.node, hosts.node, card("Events", events)], refresh };
}
