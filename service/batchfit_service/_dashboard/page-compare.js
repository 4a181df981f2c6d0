// Results side by side. The service ranks them, by speed and by cost within each workload.
import { request } from "./api.js";
import { answerMarker, line, plot, seriesKey, throughputPoints } from "./charts.js";
import { card, fill, h, refill, table } from "./dom.js";
import { bytes, figure } from "./format.js";
import { costs, gain, isGeneration, jobLink, rates, setting, times, timeToLoss, tokenTimes } from "./labels.js";
import { allJobs, empty, heading, keepDrawn, refusal } from "./states.js";
import { setAddress } from "./visit.js";

const titleOf = (best) => best.name || best.model;
const isRace = ([row]) => Boolean(row.result.learning);

/** A field for each device. The address holds the prices by the hour and those to buy, each apart. */
function priceFields(params, devices, onChange) {
  const key = () => (params.get("basis") === "purchase" ? "purchase_price" : "price");
  const typed = () => new Map(params.getAll(key()).map((text) => [text.slice(0, text.lastIndexOf("=")), text.split("=").pop()]));
  function changed() {
    setAddress(`#/compare?${params}`);
    onChange();
  }
  function set(name, text) {
    const prices = typed().set(name, text.replaceAll("=", "?"));
    params.delete(key());
    prices.forEach((price, device) => price && params.append(key(), `${device}=${price}`));
    changed();
  }
  const fields = devices.map((name, index) => {
    const [id, error] = [`price-${index}`, h("p.field-error", { id: `price-${index}-error` })];
    const input = h("input", { id, inputmode: "decimal", placeholder: "Price", value: typed().get(name), "aria-describedby": error.id, oninput: () => set(name, input.value.trim()) });
    return { name, input, error, element: h("div.field", null, h("label", { for: id }, name), input, error) };
  });
  function setBasis({ target }) {
    params.set("basis", target.value);
    fields.forEach(({ name, input }) => (input.value = typed().get(name) ?? ""));
    changed();
  }
  function flag(unreadable) {
    for (const { name, input, error } of fields) {
      input.ariaInvalid = unreadable.includes(name);
      fill(error, unreadable.includes(name) && "Write a price such as 1.20, without a sign or a comma.");
    }
  }
  const basis = h("select", { onchange: setBasis },
    h("option", { value: "hour" }, "Per hour"), h("option", { value: "purchase", selected: key() === "purchase_price" }, "To buy, for three years"));
  return { flag, element: card("Prices", h("div.fields", null, h("label.field", null, h("span", null, "Prices are"), basis), fields.map(({ element }) => element))) };
}

/** The columns that every kind of result has, then its own. */
const titledTable = (title, own, all, columns) => [h("h3", null, title), table(title, [
  { title: "Job", kind: "wraps.title", cell: (row) => [seriesKey(all.indexOf(row)), jobLink(row.result.job_id, titleOf(row.result))] },
  { title: "Device", kind: "wraps", cell: (row) => row.place },
  { title: "Answer", cell: (row) => setting(row.result) },
  { title: "Memory", kind: "number", cell: (row) => bytes(row.result.peak_memory_bytes) },
  ...columns.filter(Boolean),
], own)];

/** A race does not seek samples a second, and each picks its own target loss, so none can win. */
const races = (own, all) => titledTable(`${own[0].result.model}, learning`, own, all, [
  { title: "Time to its loss", kind: "number", cell: (row) => timeToLoss(row.result) },
  { title: "Gain", kind: "number", cell: (row) => gain(row.result) },
  { title: "Samples/s", kind: "number", cell: (row) => rates(row.result) },
]);

function ranking(own, all) {
  const [first] = own;
  const mark = (row, rank, text) => row.can_win && row[rank] === 1 && own.filter((other) => other[rank]).length > 1 && [h("span.badge.good", null, text), " "];
  const price = (row) => (row.price_per_hour == null ? null : [figure(row.price_per_hour), row.has_own_price && h("div.small.muted", null, "from its job")]);
  const cost = (row) => (row.rank_by_cost ? [mark(row, "rank_by_cost", "cheapest"), costs(row.result, row.cost_per_million_samples)] : null);
  return titledTable(`${first.result.model}, ${first.result.mode}`, own, all, [
    own.some((row) => isGeneration(row.result)) && { title: "First token", kind: "number", cell: (row) => tokenTimes(row.result) },
    { title: "Samples/s", kind: "number", cell: (row) => [mark(row, "rank_by_throughput", "fastest"), rates(row.result)] },
    { title: "Of the fastest", kind: "number", cell: (row) => (own.length > 1 && first.can_win ? times(row.samples_per_second / first.samples_per_second) : null) },
    { title: "Per hour", kind: "number", cell: price },
    { title: "Cost per million", kind: "number", cell: cost },
  ]);
}

export async function comparePage({ show, params, signal }) {
  const ask = () => request(`/views/comparison?${params}`, { signal });
  const found = await ask();
  const title = heading("Comparison", "Each result holds for its own device only.");
  const missing = found.left_out.length > 0 && h("section.notice", { "aria-label": "Left out" },
    h("ul.plain", null, found.left_out.map(({ id, name, cause }) => h("li", null, name ? jobLink(id, name) : `Job ${id.slice(0, 8)}`, ` is left out: ${cause}.`))));
  const rows = found.tables.flat();
  if (!rows.length) {
    return show("Comparison", title, missing, empty("Nothing to compare", "Choose jobs that have an answer in the list, then press Compare.", allJobs()));
  }
  const [region, workloads] = [h("div.stack"), found.tables.filter((own) => !isRace(own))];
  let [latest, typing] = [0, 0];
  function draw({ tables, unreadable_prices: unreadable }) {
    const all = tables.flat();
    refill(region, null, tables.map((own) => (isRace(own) ? races : ranking)(own, all)));
    prices.flag(unreadable);
  }
  function reprice() {
    const number = ++latest;
    const ifLatest = (action) => (value) => number === latest && !signal.aborted && action(value);
    clearTimeout(typing);
    typing = setTimeout(() => ask().then(ifLatest(draw), ifLatest((error) => fill(region, refusal(error, "p.notice.bad")))), 150);
  }
  const prices = priceFields(params, [...new Set(workloads.flat().map((row) => row.device))], reprice);
  const chart = plot("Throughput against batch size for each result. The tables above have the figures.", () => ({
    datasets: [
      ...rows.map(({ result, place, trials }, index) => line(`${titleOf(result).slice(0, 40)}, ${result.dtype} on ${place}`, throughputPoints(trials), index)),
      answerMarker({ mark: "recommended" }, rows.filter(({ result }) => result.verdict !== "inconclusive").map(({ result }) => ({ x: result.batch_size, y: result.samples_per_second }))),
    ],
    x: "batch size",
    y: "samples/s",
  }), true);
  const hasLoader = (row) => row.result.loader?.samples_per_second;
  const notes = [
    workloads.length > 1 && "These differ in model, mode, data or code, so each workload is ranked by itself.",
    found.tables.some(isRace) && "Races are not ranked, since each has its own target loss.",
    !workloads.flat().every((row) => row.can_win) && "A marked result ranks after the others.",
    workloads.flat().some(hasLoader) && "Ranks and costs go by the end-to-end rate, with the advised loader, where there is one.",
  ].filter(Boolean);
  show("Comparison", title, missing, card("Speed and cost", notes.length > 0 && h("p.muted", null, notes.join(" ")), region), workloads.length > 0 && prices.element,
    card("Throughput", chart.element, rows.some(hasLoader) && h("p.small.muted", null, "Of the model alone, without its loader.")));
  draw(found);
  keepDrawn(chart, signal);
}
