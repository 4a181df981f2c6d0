// Elements are built node by node, so users' text can never become markup.

/** `h("a.button", {href}, "text")`. Keys that start with `on` are listeners. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export function card(title, ...children) {
  return h("section.card.stack", null, h("h2", null, title), children);
}

/** Each column has a `title` and a `cell(row)`, and may have a `kind` (a class) and a `sort`. */
export function table(label, columns, rows, isChosen = () => false) {
  const heading = (c) => h(`th.${c.kind ?? ""}`, { scope: "col", "aria-sort": c.sort }, c.title);
  const cells = (row) => columns.map((c) => h(`td.${c.kind ?? ""}`, null, c.cell(row) ?? "–"));
  return h("div.scroll", { tabindex: 0, role: "group", "aria-label": label },
    h("table", null,
      h("thead", null, h("tr", null, columns.map(heading))),
      h("tbody", null, rows.map((row) => h(isChosen(row) ? "tr.chosen" : "tr", null, cells(row))))));
}

/** Each row is a label, a value and perhaps a note; those without a value are left out. */
export function factList(rows) {
  const row = ([label, value, note]) => h("div", null, h("dt", null, label), h("dd", null, value), note && h("dd.small.muted", null, note));
  return h("dl.facts", null, rows.filter(([, value]) => value).map(row));
}

const TONES = { succeeded: "good", ok: "good", running: "live", queued: "", cancelled: "", pruned: "", interrupted: "", inconclusive: "warn", over_budget: "warn" };

export function statusBadge(status) {
  return h(`span.badge.${TONES[status] ?? "bad"}`, null, status);
}

/** A green "succeeded" would read as advice where there is none. */
export const jobBadge = ({ status, recommendation }) =>
  statusBadge(status === "succeeded" && recommendation?.verdict === "inconclusive" ? "inconclusive" : status);

export function download(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}
