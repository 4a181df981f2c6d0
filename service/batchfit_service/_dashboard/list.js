// A list that is searched, sorted, paged and ticked. All but the ticks is in its address.
import { api, query } from "./api.js";
import { fill, h, refill, table } from "./dom.js";
import { empty, failure, heading, loading, repeat } from "./states.js";
import { arrive, noteList, recall, remember, setAddress } from "./visit.js";

const PAGE_SIZE = 25;
const LONGEST_SEARCH = 200;

/** What the address asks for, without anything that the list does not offer. */
function stateOf(params, list) {
  const sorts = list.columns.flatMap(({ by }) => (by ? [by, `-${by}`] : []));
  const choices = [["sort", null, sorts], ...list.filters].map(([name, , values]) => [name, values.find((value) => value === params.get(name))]);
  const search = params.get("search")?.replaceAll("\0", "").slice(0, LONGEST_SEARCH);
  return { search, ...Object.fromEntries(choices), page: /^[1-9]\d{0,5}$/.test(params.get("page")) ? Number(params.get("page")) : 1 };
}

/** The ticked jobs. Each can be unticked here, since its row may be on another page, or gone. */
function choice(onRemove) {
  const names = new Map(recall("chosen"));
  const button = h("button", { onclick: () => (location.hash = `#/compare${query({ job: [...names.keys()] })}`) });
  const chips = h("div.row.chosen-jobs");
  function set(id, name) {
    if (name == null) names.delete(id);
    else names.set(id, name);
    remember({ chosen: [...names] });
    noteList();
    draw();
  }
  function draw() {
    const remove = (ids) => () => ids.forEach((id) => set(id)) ?? onRemove();
    fill(button, names.size ? `Compare (${names.size})` : "Compare").disabled = !names.size;
    fill(chips,
      [...names].map(([id, name]) => h("button.small", { "aria-label": `Untick ${name}`, onclick: remove([id]) }, `${name.slice(0, 30)} ×`)),
      names.size > 1 && h("button.quiet.small", { onclick: remove([...names.keys()]) }, "Untick all"));
  }
  draw();
  return { names, set, button, chips };
}

export async function listPage({ show, params, signal }, list) {
  const [state, notice] = [stateOf(params, list), arrive()];
  const region = h("div.stack", null, loading());
  const chosen = choice(syncTicks);
  const narrowing = ["search", ...list.filters.map(([name]) => name)];
  let [latest, typing] = [0, 0];

  function syncTicks() {
    region.querySelectorAll("[type=checkbox]").forEach((box) => (box.checked = chosen.names.has(box.value)));
  }

  async function change(values) {
    Object.assign(state, { page: 1 }, values);
    setAddress(`#${list.path}${query({ ...state, page: state.page > 1 && state.page })}`);
    noteList();
    await load();
    if (values.page) scrollTo(0, 0);
  }

  function clearFilters(event) {
    event.preventDefault();
    filters.querySelectorAll("input, select").forEach((control) => (control.value = ""));
    filters.querySelector("input").focus();
    change(Object.fromEntries(narrowing.map((name) => [name, undefined])));
  }

  function sortable(column) {
    if (!column.by) return column;
    const sort = { [column.by]: "ascending", [`-${column.by}`]: "descending" }[state.sort || "-created"];
    const falls = sort ? sort === "ascending" : ["created", "samples_per_second"].includes(column.by);
    return { ...column, sort, heading: h("button", { onclick: () => change({ sort: `${falls ? "-" : ""}${column.by}` }) }, column.title) };
  }

  function rows({ items, total }, pages) {
    const tick = (row) => h("input", {
      type: "checkbox", value: list.idOf(row), "aria-label": `Choose ${list.nameOf(row)}`,
      onchange: ({ target }) => chosen.set(target.value, target.checked ? list.nameOf(row) : null) ?? syncTicks(),
    });
    const columns = [{ heading: h("span.unseen", null, "Compare"), kind: "tick", cell: tick }, ...list.columns.map(sortable)];
    const pageButton = (label, page) => pages > 1 && h("button", { disabled: page < 1 || page > pages, onclick: () => change({ page }) }, label);
    return [
      h("div.card.list", null, table(list.title, columns, items, { keyOf: list.keyOf })),
      h("div.spread", { "data-key": "pages" },
        pageButton("Previous", state.page - 1), h("span.muted", null, `Page ${state.page} of ${pages} · ${total.toLocaleString("en-US")} in all`), pageButton("Next", state.page + 1)),
    ];
  }

  async function load() {
    const number = ++latest;
    try {
      const { page, ...asked } = state;
      const found = await api(list.path + query({ ...asked, ...list.fixed, offset: (page - 1) * PAGE_SIZE, limit: PAGE_SIZE, count: true }), { signal });
      if (number !== latest) return;
      const pages = Math.max(1, Math.ceil(found.total / PAGE_SIZE));
      if (page > pages) return await change({ page: pages });
      const isNarrowed = narrowing.some((name) => state[name]);
      const nothing = () => empty("Nothing matches", "Try other words, or fewer filters.", h("a.button", { href: `#${list.path}`, onclick: clearFilters }, "Clear the filters"));
      filters.hidden = !found.total && !isNarrowed;
      const [key, before] = [JSON.stringify([state, found]), region.shownKey];
      refill(region, key, found.total ? rows(found, pages) : isNarrowed ? nothing() : list.whenEmpty());
      syncTicks();
      if (key !== before) list.annotate?.(region, found.items, signal);
    } catch (error) {
      if (number === latest && !signal.aborted && region.shownKey !== error.message) refill(region, error.message, failure(error, load, signal));
    }
  }

  const onSearch = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => signal.aborted || change({ search: target.value }), 200);
  };
  const filters = h("div.filters", { role: "search" },
    h("input", { type: "search", "aria-label": "Search", placeholder: "Search names, models and devices", maxlength: LONGEST_SEARCH, value: state.search, oninput: onSearch }),
    list.filters.map(([name, any, values]) => h("select", { "aria-label": `Filter by ${name}`, onchange: ({ target }) => change({ [name]: target.value }) },
      h("option", { value: "" }, any), values.map((value) => h("option", { selected: state[name] === value }, value)))),
    chosen.button);
  // The chips come last, so that a tick moves no row from under the pointer.
  show(list.title, heading(list.title), notice && h("p.notice", { role: "status" }, notice), filters, region, chosen.chips);
  noteList();
  repeat(signal, 3, load);
  await load();
}
