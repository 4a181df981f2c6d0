// The results of one name over time. The service sorts them into lines that can be compared.
import { jobPath, query, request } from "./api.js";
import { line, marker, plot, sizeAxis } from "./charts.js";
import { card, h, table } from "./dom.js";
import { bytes } from "./format.js";
import { jobLink, rates, setting, timeToLoss, when } from "./labels.js";
import { allJobs, empty, heading, keepDrawn } from "./states.js";

const commitOf = (best) => best.git_commit && best.git_commit.slice(0, 10) + (best.git_dirty ? " with changes" : "");

/** A doubtful result's change may be the machine's. */
function changeOf({ change, is_slower: isSlower, is_sound: isSound }) {
  if (change == null) return null;
  const share = change.toLocaleString("en-US", { style: "percent", signDisplay: "exceptZero" });
  return isSlower ? h(`span.badge.${isSound ? "bad" : "warn"}`, null, `${share} ${isSound ? "slower" : "perhaps slower"}`) : share;
}

function commits({ label, entries }) {
  const of = (show) => ({ result }) => show(result);
  return card(label, table(label, [
    { title: "Job", kind: "title", cell: of((best) => jobLink(best.job_id, when(best.created_at))) },
    { title: "Commit", cell: of(commitOf) },
    { title: "Answer", cell: of(setting) },
    { title: "Samples/s", kind: "number", cell: of(rates) },
    entries[0].result.learning ? { title: "Time to its loss", kind: "number", cell: of(timeToLoss) } : { title: "Change", kind: "number", cell: changeOf },
    { title: "Memory", kind: "number", cell: of((best) => bytes(best.peak_memory_bytes)) },
  ], entries));
}

export async function historyPage({ show, params, signal }) {
  const name = params.get("name");
  const { lines, shown, total } = name ? await request(`/views/history${query({ name })}`, { signal }) : { lines: [] };
  const title = heading(name ? `History of ${name}` : "History", total > shown && `The latest ${shown} of ${total} results.`);
  if (!lines.length) return show("History", title, empty("No results of this name", "Jobs that succeed under one name are drawn here over time.", allJobs()));
  const all = lines.flatMap(({ entries }) => entries);
  const points = (entries, read) => entries.filter(({ result }) => result.verdict !== "inconclusive").map((entry) => ({
    x: Date.parse(entry.result.created_at),
    label: [commitOf(entry.result), `batch size ${entry.result.batch_size}`].filter(Boolean).join(", "),
    address: `#${jobPath(entry.result.job_id)}`,
    ...read(entry),
  })).filter(({ y }) => y);
  const drawn = (read) => lines.map(({ label, entries }, index) => line(label, points(entries, read), index));
  const speed = ({ rate, result }) => ({ y: rate, range: rate === result.samples_per_second ? result.samples_per_second_interval : null });
  const slower = () => marker("over 10% slower", points(all.filter((entry) => entry.is_slower), ({ rate }) => ({ y: rate })), "bad", "circle");
  const charts = [
    plot("Throughput over time. The tables below have the figures.", () => ({ datasets: [...drawn(speed), slower()], x: "stored", y: "samples/s", isTime: true })),
    plot("Peak memory over time.", () => (
      { datasets: drawn(({ result }) => ({ y: result.peak_memory_bytes })), x: "stored", isTime: true, ...sizeAxis(all.map(({ result }) => result.peak_memory_bytes)) })),
  ];
  const notes = [
    all.some(({ rate, result }) => rate !== result.samples_per_second) && "The rate is end to end, with your loader, where that was timed.",
    lines.length > 1 && "Each workload and device has a line of its own.",
    "A point opens its job.",
  ].filter(Boolean);
  show("History", title,
    h("div.columns", null, card("Throughput", charts[0].element, h("p.small.muted", null, notes.join(" "))), card("Memory", charts[1].element)),
    lines.map(commits));
  charts.forEach((chart) => keepDrawn(chart, signal));
}
