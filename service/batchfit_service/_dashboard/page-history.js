// The results of one name over time, on each device.
import { api, query } from "./api.js";
import { line, plot, sizeAxis } from "./charts.js";
import { card, h, table } from "./dom.js";
import { bytes } from "./format.js";
import { isSound, jobLink, placeOf, rates, setting, when } from "./labels.js";
import { allJobs, empty, heading, keepDrawn } from "./states.js";

const MOST = 200;
const commitOf = (best) => best.git_commit && best.git_commit.slice(0, 10) + (best.git_dirty ? " with changes" : "");
const hasSoundRate = (best) => isSound(best) && best.samples_per_second;

function commits(label, results) {
  function change(best) {
    const earlier = results.slice(results.indexOf(best) + 1).find(hasSoundRate);
    if (!earlier || !hasSoundRate(best)) return null;
    return (best.samples_per_second / earlier.samples_per_second - 1).toLocaleString("en-US", { style: "percent", signDisplay: "exceptZero" });
  }
  return card(label, table(label, [
    { title: "Job", kind: "title", cell: (best) => jobLink(best.job_id, when(best.created_at)) },
    { title: "Commit", cell: commitOf },
    { title: "Answer", cell: setting },
    { title: "Samples/s", kind: "number", cell: rates },
    { title: "Change", kind: "number", cell: change },
    { title: "Memory", kind: "number", cell: (best) => bytes(best.peak_memory_bytes) },
  ], results));
}

export async function historyPage({ show, params, signal }) {
  const name = params.get("name");
  const { items, total } = name ? await api(`/recommendations${query({ name, limit: MOST, count: true })}`, { signal }) : { items: [] };
  const title = heading(name ? `History of ${name}` : "History", total > MOST && `The latest ${MOST} of ${total} results.`);
  if (!items.length) return show("History", title, empty("No results of this name", "Jobs that succeed under one name are drawn here over time.", allJobs()));
  const hasOthers = items.some((best) => best.model !== items[0].model);
  // A race's answer may be slower on purpose, which is no regression.
  const labelOf = (best) => [hasOthers && best.model, placeOf(best), best.learning ? "learning" : best.mode].filter(Boolean).join(", ");
  const series = [...Map.groupBy(items, labelOf)];
  function lines(read) {
    const point = (best) => ({ x: Date.parse(best.created_at), label: [commitOf(best), `batch size ${best.batch_size}`].filter(Boolean).join(", "), ...read(best) });
    return series.map(([label, own], index) => line(label, own.filter((best) => best.verdict !== "inconclusive").map(point).filter(({ y }) => y), index));
  }
  const charts = [
    plot("Throughput over time. The tables below have the figures.", () => (
      { datasets: lines((best) => ({ y: best.samples_per_second, range: best.samples_per_second_interval })), x: "stored", y: "samples/s", isTime: true })),
    plot("Peak memory over time.", () => (
      { datasets: lines((best) => ({ y: best.peak_memory_bytes })), x: "stored", isTime: true, ...sizeAxis(items.map((best) => best.peak_memory_bytes)) })),
  ];
  show("History", title, h("div.columns", null, card("Throughput", charts[0].element), card("Memory", charts[1].element)), series.map((own) => commits(...own)));
  charts.forEach((chart) => keepDrawn(chart, signal));
}
