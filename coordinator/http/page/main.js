// Shows the page that the address names, and keeps it fresh with one round of requests at a time.
import { ask, fill, html } from "./dom.js";
import { clock, setClock } from "./format.js";
import { jobPage } from "./job.js";
import { poolPage } from "./pool.js";

const PERIOD_MS = 2000, SOON_MS = 50;
let page, timer, isBusy = false, isStale = false;

const complain = (...troubles) =>
  fill(document.querySelector("#trouble"), troubles.filter(Boolean).map((text) => html("p", {}, text)));

async function refresh() {
  isBusy = true;
  isStale = false;
  try {
    const pool = await ask("pool");
    setClock(pool.time);
    await page.refresh(pool);
    fill(document.querySelector("#link"), `version ${pool.version}, as of ${clock(pool.time)}`);
    complain(pool.journal_failure, pool.discovery_failure && `Discovery: ${pool.discovery_failure}`);
  } catch (error) {
    complain(error.message);
  } finally {
    plan();
  }
}

function plan() {
  isBusy = false;
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, isStale ? SOON_MS : PERIOD_MS);
}

function refreshSoon() {
  isStale = true;
  if (!isBusy) plan();
}

function route() {
  const [, id] = location.hash.match(/^#\/jobs\/(\d+)$/) || [];
  page = id ? jobPage(id) : poolPage();
  document.title = id ? `Job ${id} · muster` : "muster";
  document.querySelector("main").replaceChildren(...page.nodes);
  refreshSoon();
}

addEventListener("hashchange", route);
for (const change of ["stale", "resize", "visibilitychange"]) addEventListener(change, refreshSoon);
route();
