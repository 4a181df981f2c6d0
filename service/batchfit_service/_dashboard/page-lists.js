// The lists of jobs and of recommendations.
import { api, jobPath, query, submit } from "./api.js";
import { fill, h, statusBadge, table } from "./dom.js";
import { bytes, figure, titleOf } from "./format.js";
import { ago, deviceOf, doubt, gain, setting } from "./labels.js";
import { actionButton, empty, failure, heading, loading, refill, repeat } from "./states.js";

const EXAMPLES = {
  torch: { name: "Example: ResNet-18 on 64 px images", model: { source: "torchvision:resnet18", args: { num_classes: 10 } }, dataset: { inputs: "3x64x64" } },
  tensorflow: { name: "Example: MobileNet on 64 px images", model: { source: "keras:MobileNet", args: { image_size: 64 } }, mode: "infer" },
};
const MODES = ["mode", "Any mode", ["train", "infer", "generate"]];
const STATUSES = ["status", "Any status", ["queued", "running", "succeeded", "failed", "cancelled"]];
const KINDS = ["device", "Any device", ["cpu", "cuda", "rocm", "mps", "metal", "xpu"]];

const named = (id, title, model) => [h("a", { href: `#${jobPath(id)}` }, title), title !== model && h("div.small.muted", null, model)];
const when = (row) => h("time.muted", { datetime: row.created_at, title: new Date(row.created_at).toLocaleString() }, ago(row.created_at));

export function jobsPage(context) {
  return listPage(context, {
    title: "Jobs",
    path: "/jobs",
    fixed: { brief: "true" },
    filters: [STATUSES, MODES],
    idOf: (job) => job.id,
    nameOf: (job) => titleOf(job.spec),
    whenEmpty: firstVisit,
    columns: [
      { title: "Job", by: "name", kind: "wraps", cell: (job) => named(job.id, titleOf(job.spec), job.spec.model.source) },
      { title: "Status", cell: (job) => statusBadge(job.status) },
      { title: "Mode", cell: (job) => job.spec.mode },
      { title: "Device", cell: (job) => job.device },
      { title: "Answer", cell: (job) => job.recommendation && setting(job.recommendation) },
      { title: "Samples/s", by: "samples_per_second", kind: "number", cell: (job) => figure(job.recommendation?.samples_per_second) },
      { title: "Gain", kind: "number", cell: (job) => job.recommendation && gain(job.recommendation) },
      { title: "Created", by: "created", cell: when },
    ],
  });
}

export function recommendationsPage(context) {
  return listPage(context, {
    title: "Recommendations",
    path: "/recommendations",
    filters: [KINDS, MODES],
    idOf: (best) => best.job_id,
    nameOf: (best) => best.name || best.model,
    whenEmpty: () => empty("No recommendations yet", "Each job that succeeds leaves one here for each of its devices.", h("a.button.primary.writes", { href: "#/new" }, "New job")),
    columns: [
      { title: "Model", by: "model", kind: "wraps", cell: (best) => named(best.job_id, best.name || best.model, best.model) },
      { title: "Mode", cell: (best) => best.mode },
      { title: "Device", kind: "wraps", cell: (best) => [deviceOf(best), h("div.small", null, h("a", { href: `#/compare${query({ workload: best.workload_id })}` }, "Compare devices"))] },
      { title: "Answer", cell: (best) => [setting(best), " ", doubt(best)] },
      { title: "Samples/s", by: "samples_per_second", kind: "number", cell: (best) => figure(best.samples_per_second) },
      { title: "Memory", kind: "number", cell: (best) => bytes(best.peak_memory_bytes) },
      { title: "Cost per million", kind: "number", cell: (best) => figure(best.cost_per_million_samples) },
      { title: "Created", by: "created", cell: when },
    ],
  });
}

function firstVisit() {
  const notice = h("div");
  async function runExample() {
    const [device] = (await api("/devices?framework=auto")).items;
    await submit({ ...(EXAMPLES[device.framework] ?? EXAMPLES.torch), limits: { time: "1m", max_batch_size: 1024 } });
  }
  const text = "Describe a model, and batchfit measures it on this machine to find the batch size and dtype that run fastest. The example takes under a minute.";
  return [empty("Find your model's best batch size", text, actionButton("button.primary.writes", "Run the example", notice, runExample), h("a.button.writes", { href: "#/new" }, "Describe your own")), notice];
}

async function listPage({ show, params, signal }, list) {
  const state = Object.fromEntries(params);
  const [chosen, earlierCursors] = [new Set(), []];
  const region = h("div.stack", null, loading());
  const compare = h("button", { disabled: true, onclick: () => (location.hash = `#/compare${query({ job: [...chosen] })}`) }, "Compare");
  let [latest, typing] = [0, 0];

  function change(values) {
    if (!("cursor" in values)) earlierCursors.length = 0;
    Object.assign(state, { cursor: "" }, values);
    history.replaceState(null, "", `#${list.path}${query(state)}`);
    load();
  }

  function choose(row, isChosen) {
    chosen[isChosen ? "add" : "delete"](list.idOf(row));
    fill(compare, chosen.size ? `Compare (${chosen.size})` : "Compare").disabled = !chosen.size;
  }

  function sortable(column) {
    if (!column.by) return column;
    const sort = { [column.by]: "ascending", [`-${column.by}`]: "descending" }[state.sort || "-created"];
    const falls = sort ? sort === "ascending" : ["created", "samples_per_second"].includes(column.by);
    return { ...column, sort, title: h("button", { onclick: () => change({ sort: `${falls ? "-" : ""}${column.by}` }) }, column.title) };
  }

  function rows({ items, next_cursor: next }) {
    const tick = (row) => h("input", { type: "checkbox", checked: chosen.has(list.idOf(row)), "aria-label": `Choose ${list.nameOf(row)}`, onchange: (event) => choose(row, event.target.checked) });
    const columns = [{ title: h("span.unseen", null, "Compare"), cell: tick }, ...list.columns.map(sortable)];
    return [
      h("div.card.list", null, table(list.title, columns, items)),
      (state.cursor || next) && h("div.spread", null,
        h("button", { disabled: !state.cursor, onclick: () => change({ cursor: earlierCursors.pop() ?? "" }) }, "Previous"),
        h("button", { disabled: !next, onclick: () => earlierCursors.push(state.cursor) && change({ cursor: next }) }, "Next")),
    ];
  }

  async function load() {
    const turn = ++latest;
    try {
      const page = await api(list.path + query({ ...state, ...list.fixed, limit: 25 }), { signal });
      if (turn !== latest) return;
      const isNarrowed = ["search", "cursor", ...list.filters.map(([name]) => name)].some((name) => state[name]);
      const nothing = () => empty("Nothing matches", "Try other words, or fewer filters.", h("a.button", { href: `#${list.path}` }, "Clear the filters"));
      filters.hidden = !page.items.length && !isNarrowed;
      refill(region, JSON.stringify([state, page]), page.items.length ? rows(page) : isNarrowed ? nothing() : list.whenEmpty());
    } catch (error) {
      if (turn === latest && !signal.aborted) refill(region, error.message, failure(error, load));
    }
  }

  const onSearch = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => signal.aborted || change({ search: target.value }), 200);
  };
  const filters = h("div.filters", { role: "search" },
    h("input", { type: "search", "aria-label": "Search", placeholder: "Search names, models and devices", maxlength: 200, value: state.search, oninput: onSearch }),
    list.filters.map(([name, any, values]) => h("select", { "aria-label": `Filter by ${name}`, onchange: ({ target }) => change({ [name]: target.value }) },
      h("option", { value: "" }, any), values.map((value) => h("option", { selected: state[name] === value }, value)))),
    compare);
  show(list.title, heading(list.title), filters, region);
  repeat(signal, 3, load);
  await load();
}
