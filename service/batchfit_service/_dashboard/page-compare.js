// Results side by side, by speed and by cost.
import { api, jobPath, query } from "./api.js";
import { answerMarker, isInformative, line, plot, throughputPoints } from "./charts.js";
import { card, fill, h, table } from "./dom.js";
import { bytes, figure, titleOf } from "./format.js";
import { deviceOf, placeOf, setting, times } from "./labels.js";
import { empty, heading } from "./states.js";

const MOST = 12;
const HOURS_PER_YEAR = 8766;

/** The chosen jobs' answers, or one workload's answer on each device. */
async function entriesFor(params, signal) {
  let wanted = params.getAll("job").map((id) => ({ id }));
  if (!wanted.length && (params.get("workload") || params.get("workload_of"))) {
    const { items } = await api(`/comparisons${query({ workload_id: params.get("workload"), job_id: params.get("workload_of") })}`, { signal });
    wanted = (items[0]?.rows ?? []).map(({ result }) => ({ id: result.job_id, name: deviceOf(result) }));
  }
  const jobs = await Promise.all(wanted.slice(0, MOST).map(({ id }) => api(jobPath(id), { signal })));
  const entries = jobs.flatMap((job, index) => (job.report?.devices ?? [])
    .filter((best) => [undefined, deviceOf(best)].includes(wanted[index].name))
    .map((best) => ({ job, best, rate: best.loader?.samples_per_second ?? best.samples_per_second })));
  return entries.sort((a, b) => b.rate - a.rate);
}

export async function comparePage({ show, params, signal }) {
  const entries = await entriesFor(params, signal);
  const title = heading("Comparison", "Each result holds for its own device only.");
  if (!entries.length) {
    return show("Comparison", title, empty("Nothing to compare", "Choose jobs that have an answer in the list, then press Compare.", h("a.button", { href: "#/jobs" }, "All jobs")));
  }
  const prices = new Map(params.getAll("price").map((text) => [text.slice(0, text.lastIndexOf("=")), text.split("=").pop()]));
  const isBought = () => params.get("basis") === "purchase";
  const costs = h("div.stack");
  const labelOf = ({ job, best }) => `${titleOf(job.spec).slice(0, 40)}, ${best.dtype} on ${placeOf(best)}`;
  const isOwn = (best) => (t) => ["dtype", "device", "device_name", "runtime"].every((key) => t[key] === best[key]);
  const chart = plot("Throughput against batch size for each result. The table below has the figures.", () => ({
    datasets: [
      ...entries.map((entry, index) => line(labelOf(entry), throughputPoints(entry.job.report.trials.filter(isInformative).filter(isOwn(entry.best))), index)),
      answerMarker({ mark: "recommended" }, entries.filter(({ best }) => best.verdict !== "inconclusive").map(({ best }) => ({ x: best.batch_size, y: best.samples_per_second }))),
    ],
    x: "batch size",
    y: "samples/s",
  }), true);

  function costOf({ best, rate }) {
    const typed = parseFloat(prices.get(deviceOf(best)));
    const hourly = typed >= 0 ? typed / (isBought() ? 3 * HOURS_PER_YEAR : 1) : best.price_per_hour;
    return hourly == null ? null : ((hourly / 3600) * 1e6) / rate;
  }

  function update() {
    params.delete("price");
    prices.forEach((price, name) => price && params.append("price", `${name}=${price}`));
    history.replaceState(null, "", `#/compare?${params}`);
    const known = entries.map(costOf).filter((cost) => cost != null);
    const mark = (isBest, text) => isBest && [h("span.badge.good", null, text), " "];
    fill(costs, table("Results", [
      { title: "Job", kind: "wraps", cell: (entry) => [h("span.key", { style: { background: `var(--series-${entries.indexOf(entry) % 6})` } }), h("a", { href: `#${jobPath(entry.job.id)}` }, titleOf(entry.job.spec))] },
      { title: "Device", kind: "wraps", cell: ({ best }) => deviceOf(best) },
      { title: "Answer", cell: ({ best }) => setting(best) },
      { title: "Memory", kind: "number", cell: ({ best }) => bytes(best.peak_memory_bytes) },
      { title: "Samples/s", kind: "number", cell: (entry) => [mark(entries.length > 1 && entry === entries[0], "fastest"), figure(entry.rate)] },
      { title: "Of the fastest", kind: "number", cell: ({ rate }) => times(rate / entries[0].rate) },
      { title: "Cost per million", kind: "number", cell: (entry) => [mark(known.length > 1 && costOf(entry) === Math.min(...known), "cheapest"), figure(costOf(entry)) ?? "–"] },
    ], entries));
  }

  const priceField = (name) => h("label.field", null, h("span", null, name),
    h("input", { type: "number", min: 0, step: "any", placeholder: "Price", value: prices.get(name), oninput: ({ target }) => prices.set(name, target.value) && update() }));
  const basis = h("select", { onchange: ({ target }) => params.set("basis", target.value) ?? update() },
    h("option", { value: "hour" }, "Per hour"), h("option", { value: "purchase", selected: isBought() }, "To buy, for three years"));
  show("Comparison", title, card("Throughput", chart.element), card("Speed and cost", costs),
    card("Prices", h("div.fields", null, h("label.field", null, h("span", null, "Prices are"), basis), [...new Set(entries.map(({ best }) => deviceOf(best)))].map(priceField))));
  update();
  chart.draw();
  addEventListener("themechange", chart.draw, { signal });
  signal.addEventListener("abort", chart.destroy);
}
