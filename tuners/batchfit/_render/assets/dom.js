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

/** Fills `region` unless `key` is as before. The focus and sideways scrolling stay with what had them,
 * which is known by the nearest `data-key`, so that new rows do not move them to another. */
export function refill(region, key, ...content) {
  if (key != null && region.shownKey === key) return;
  const scopeOf = (element) => element.closest("[data-key]")?.dataset.key;
  const controls = (scope) => [...region.querySelectorAll("a, button, input, [tabindex]")].filter((control) => scopeOf(control) === scope);
  const scope = scopeOf(document.activeElement ?? region);
  const focused = controls(scope).indexOf(document.activeElement);
  const scrolled = [...region.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  fill(region, content).shownKey = key;
  region.querySelectorAll(".scroll").forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
  const nearest = [controls(scope)[focused], ...controls(scope), region.querySelector(".scroll")].find((control) => control && !control.disabled);
  if (focused >= 0) nearest?.focus({ preventScroll: true });
}

/** Each column has a `title` and a `cell(row)`, and may have a `kind` (classes), a `sort` and a `heading`
 * to show for its title. With a column of the kind `title`, a phone shows each row as a block. */
export function table(label, columns, rows, { isChosen, keyOf } = {}) {
  const heading = (c) => h(`th.${c.kind ?? ""}`, { scope: "col", "aria-sort": c.sort }, c.heading ?? c.title);
  const cell = (c, content) => h(`td.${c.kind ?? ""}.${content == null ? "none" : ""}`, { "data-label": c.title }, content ?? "–");
  const line = (row) => h(isChosen?.(row) ? "tr.chosen" : "tr", { "data-key": keyOf?.(row) }, columns.map((c) => cell(c, c.cell(row))));
  return h("div.scroll", { tabindex: 0, role: "group", "aria-label": label },
    h(columns.some((c) => c.kind?.includes("title")) ? "table.blocks" : "table", null,
      h("thead", null, h("tr", null, columns.map(heading))),
      h("tbody", null, rows.map(line))));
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
