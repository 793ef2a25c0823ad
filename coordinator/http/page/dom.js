// Builds the page from nodes, never from markup, so that whatever users wrote stays text.

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

export const html = (tag, attributes, ...children) =>
  build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const styled = (kind, ...children) => html("span", { class: kind }, ...children);
export const jobLink = (id, label) => html("a", { href: `#/jobs/${id}` }, label);

const TONES = {
  ready: "good", running: "good", succeeded: "note",
  queued: "warn", waiting: "warn", draining: "warn", starting: "warn",
  failed: "bad", stopped: "bad", lost: "bad", unhealthy: "bad",
};
export const badge = (state) => styled(`state ${TONES[state] || "faint"}`, state);

// Leaves alone what has not changed, and what the reader has selected.
export function fill(target, ...children) {
  const fresh = build(target.cloneNode(false), {}, children);
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && target.contains(selection.anchorNode);
  if (!isSelected && !fresh.isEqualNode(target)) target.replaceChildren(...fresh.childNodes);
}

export function card(title, body, ...controls) {
  return html("section", {}, html("div", { class: "title" }, html("h2", {}, title), controls), body);
}

export function figure(label, value, remark) {
  return html("div", { class: "figure" },
    styled("faint", label), html("b", {}, value), styled("faint", remark));
}

// `columns` maps each heading to a function from a row to its cell.
export function table(columns, rows, ifEmpty) {
  if (!rows.length) return styled("faint", ifEmpty);
  const cells = (row) => Object.values(columns).map((cell) => html("td", {}, cell(row)));
  return html("table", {},
    html("tr", {}, Object.keys(columns).map((heading) => html("th", {}, heading))),
    rows.map((row) => html("tr", {}, cells(row))));
}

export async function ask(path, parameters = {}) {
  const address = new URL(`api/v1/${path}`, location.origin + location.pathname);
  address.search = new URLSearchParams(parameters);
  const response = await fetch(address, { signal: AbortSignal.timeout(15000) }).catch(() => {
    throw new Error("The coordinator does not answer, so what is shown may be out of date.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export const refreshNow = () => dispatchEvent(new Event("stale"));

// A card with one page of a list that the coordinator searches and cuts.
export function pagedList({ title, path, columns, ifEmpty, hint, states, limit = 25 }) {
  const name = path.split("/").pop();
  const body = html("div", { id: name });
  const search = html("input", { type: "search", placeholder: hint, "aria-label": hint });
  const state = html("select", { "aria-label": "State" },
    html("option", { value: "" }, "any state"),
    (states || []).map((option) => html("option", {}, option)));
  const range = styled("faint");
  const back = html("button", { "aria-label": "Previous page" }, "‹");
  const forth = html("button", { "aria-label": "Next page" }, "›");
  let offset = 0;

  function goTo(place) {
    offset = Math.max(place, 0);
    refreshNow();
  }
  search.oninput = state.onchange = () => goTo(0);
  back.onclick = () => goTo(offset - limit);
  forth.onclick = () => goTo(offset + limit);

  async function refresh() {
    const page = await ask(path, { search: search.value, state: state.value, offset, limit });
    const end = page.offset + page[name].length;
    if (page.offset > 0 && page.offset >= page.total) goTo(0);
    range.textContent = page.total ? `${page.offset + 1}–${end} of ${page.total}` : "";
    back.disabled = page.offset === 0;
    forth.disabled = end >= page.total;
    back.hidden = forth.hidden = back.disabled && forth.disabled;
    fill(body, table(columns, page[name], search.value || state.value ? "None match." : ifEmpty));
  }
  return { node: card(title, body, range, back, forth, search, states && state), refresh };
}
