// Results side by side, ranked by speed and by cost within each workload.
import { query, request } from "./api.js";
import { answerMarker, line, plot, seriesKey, throughputPoints } from "./charts.js";
import { card, fill, h, refill, table } from "./dom.js";
import { bytes, figure } from "./format.js";
import { costs, deliveredRate, deviceOf, gain, isGeneration, isSound, jobLink, placeOf, rates, setting, times, timeToLoss, tokenTimes } from "./labels.js";
import { allJobs, empty, heading, keepDrawn } from "./states.js";
import { setAddress } from "./visit.js";

const HOURS_OF_USE = 3 * 8766;
const titleOf = (best) => best.name || best.model;
const parsePrice = (text) => (/^[$€£]?\s*(\d+\.?\d*|\.\d+)$/.test(text) ? Number(text.replace(/^[$€£]/, "")) : null);

/** The fields for prices. `of(best)` gives the hourly price that counts, and where it is from. */
function pricing(params, results, onChange) {
  const typed = new Map(params.getAll("price").map((text) => [text.slice(0, text.lastIndexOf("=")), text.split("=").pop()]));
  const isBought = () => params.get("basis") === "purchase";
  function of(best) {
    const text = typed.get(deviceOf(best));
    if (!text) return isBought() || best.price_per_hour == null ? {} : { hourly: best.price_per_hour, source: "from its job" };
    const price = parsePrice(text);
    return price == null ? {} : { hourly: price / (isBought() ? HOURS_OF_USE : 1) };
  }
  function changed() {
    params.delete("price");
    typed.forEach((price, name) => price && params.append("price", `${name}=${price}`));
    setAddress(`#/compare?${params}`);
    onChange();
  }
  function field(name, index) {
    const [id, error] = [`price-${index}`, h("p.field-error", { id: `price-${index}-error` })];
    const input = h("input", { id, inputmode: "decimal", placeholder: "Price", value: typed.get(name), "aria-describedby": error.id });
    function check() {
      input.ariaInvalid = Boolean(typed.get(name)) && parsePrice(typed.get(name)) == null;
      fill(error, input.ariaInvalid === "true" && "Write a price such as 1.20, without a sign or a comma.");
    }
    input.addEventListener("input", () => [typed.set(name, input.value.trim()), check(), changed()]);
    check();
    return h("div.field", null, h("label", { for: id }, name), input, error);
  }
  const basis = h("select", { onchange: ({ target }) => params.set("basis", target.value) ?? changed() },
    h("option", { value: "hour" }, "Per hour"), h("option", { value: "purchase", selected: isBought() }, "To buy, for three years"));
  return { of, element: card("Prices", h("div.fields", null, h("label.field", null, h("span", null, "Prices are"), basis), [...new Set(results.map(deviceOf))].map(field))) };
}

/** The columns that every kind of result has, then its own. */
const titledTable = (title, own, all, columns) => [h("h3", null, title), table(title, [
  { title: "Job", kind: "wraps.title", cell: (best) => [seriesKey(all.indexOf(best)), jobLink(best.job_id, titleOf(best))] },
  { title: "Device", kind: "wraps", cell: placeOf },
  { title: "Answer", cell: setting },
  { title: "Memory", kind: "number", cell: (best) => bytes(best.peak_memory_bytes) },
  ...columns.filter(Boolean),
], own)];

/** A race does not seek samples a second, and each picks its own target loss, so none can win. */
const races = (own, all) => titledTable(`${own[0].model}, learning`, own, all, [
  { title: "Time to its loss", kind: "number", cell: timeToLoss },
  { title: "Gain", kind: "number", cell: gain },
  { title: "Samples/s", kind: "number", cell: rates },
]);

/** `own` are the results of one workload, the fastest first. Only a sound one can win. */
function ranking(own, all, prices) {
  const costOf = (best) => (prices.of(best).hourly == null ? null : (prices.of(best).hourly / 3600) * 1e6 / deliveredRate(best));
  const [fastest] = own.filter(isSound);
  const priced = own.filter((best) => costOf(best) != null);
  const [cheapest] = priced.filter(isSound).sort((a, b) => costOf(a) - costOf(b));
  const mark = (isBest, text) => isBest && [h("span.badge.good", null, text), " "];
  const priceCell = ({ hourly, source }) => (hourly == null ? null : [figure(hourly), source && h("div.small.muted", null, source)]);
  return titledTable(`${own[0].model}, ${own[0].mode}`, own, all, [
    own.some(isGeneration) && { title: "First token", kind: "number", cell: tokenTimes },
    { title: "Samples/s", kind: "number", cell: (best) => [mark(own.length > 1 && best === fastest, "fastest"), rates(best)] },
    { title: "Of the fastest", kind: "number", cell: (best) => (own.length > 1 && fastest ? times(deliveredRate(best) / deliveredRate(fastest)) : null) },
    { title: "Per hour", kind: "number", cell: (best) => priceCell(prices.of(best)) },
    { title: "Cost per million", kind: "number", cell: (best) => (priced.includes(best) ? [mark(priced.length > 1 && best === cheapest, "cheapest"), costs(best, costOf(best))] : null) },
  ]);
}

export async function comparePage({ show, params, signal }) {
  const asked = query({ job: params.getAll("job"), workload: params.get("workload"), workload_of: params.get("workload_of") });
  const { entries, left_out: leftOut } = await request(`/views/comparison${asked}`, { signal });
  const title = heading("Comparison", "Each result holds for its own device only.");
  const missing = leftOut.length > 0 && h("section.notice", { "aria-label": "Left out" },
    h("ul.plain", null, leftOut.map(({ id, name, cause }) => h("li", null, name ? jobLink(id, name) : `Job ${id.slice(0, 8)}`, ` is left out: ${cause}.`))));
  if (!entries.length) {
    return show("Comparison", title, missing, empty("Nothing to compare", "Choose jobs that have an answer in the list, then press Compare.", allJobs()));
  }
  entries.sort((a, b) => deliveredRate(b.best) - deliveredRate(a.best));
  const results = entries.map(({ best }) => best);
  const { ranked = [], raced = [] } = Object.groupBy(results, (best) => (best.learning ? "raced" : "ranked"));
  const byWorkload = (some) => [...Map.groupBy(some, (best) => best.workload_id).values()];
  const workloads = byWorkload(ranked);
  const tables = h("div.stack");
  const update = () => refill(tables, null, workloads.map((own) => ranking(own, results, prices)), byWorkload(raced).map((own) => races(own, results)));
  const prices = pricing(params, ranked, update);
  const chart = plot("Throughput against batch size for each result. The tables above have the figures.", () => ({
    datasets: [
      ...entries.map(({ best, trials }, index) => line(`${titleOf(best).slice(0, 40)}, ${best.dtype} on ${placeOf(best)}`, throughputPoints(trials), index)),
      answerMarker({ mark: "recommended" }, results.filter((best) => best.verdict !== "inconclusive").map((best) => ({ x: best.batch_size, y: best.samples_per_second }))),
    ],
    x: "batch size",
    y: "samples/s",
  }), true);
  const hasLoader = (best) => best.loader?.samples_per_second;
  const notes = [
    workloads.length > 1 && "These differ in model, mode, data or code, so each workload is ranked by itself.",
    raced.length > 0 && "Races are not ranked, since each has its own target loss.",
    !ranked.every(isSound) && "A marked result cannot be the fastest or the cheapest.",
    ranked.some(hasLoader) && "Ranks and costs go by the end-to-end rate, with the loader, where there is one.",
  ].filter(Boolean);
  show("Comparison", title, missing, card("Speed and cost", notes.length > 0 && h("p.muted", null, notes.join(" ")), tables), ranked.length > 0 && prices.element,
    card("Throughput", chart.element, results.some(hasLoader) && h("p.small.muted", null, "Of the model alone, without its loader.")));
  update();
  keepDrawn(chart, signal);
}
