// The charts of a report. Each trial comes with the `series` that it belongs to.
import { fill, h } from "./dom.js";
import { bytes, figure } from "./format.js";

const PASSED = ["ok", "pruned"];
const LONG = ["confirm", "baseline", "comparison", "repeat"];
const COLOURS = 6;
const DASHES = [["solid", []], ["dashed", [7, 4]], ["dotted", [2, 3]]];

/** An interrupted trial says nothing about its size, and a run of a race has a chart of its own. */
export const isInformative = (trial) => trial.status !== "interrupted" && trial.purpose !== "race";

/** A canvas cannot read `light-dark()`, so an element resolves it. */
function colour(name) {
  const probe = h("span", { style: { color: `var(--${name})` } });
  document.body.append(probe);
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

const seriesOf = (trials) => [...Map.groupBy(trials, (trial) => trial.series)].map(([label, own]) => ({ label, trials: own }));

/** One point for each size: the mean of its long runs or else of its visits, and the range of their timed blocks. */
export function throughputPoints(trials) {
  const timed = trials.filter((trial) => trial.samples_per_second && trial.status !== "numerics");
  return [...Map.groupBy(timed, (trial) => trial.batch_size)].map(([size, visits]) => {
    const blocks = visits.flatMap((visit) => visit.timings.map((block) => block.samples / block.seconds));
    const long = visits.filter((visit) => LONG.includes(visit.purpose) && !visit.resumed);
    const counted = long.length ? long : visits;
    const y = Math.exp(counted.reduce((sum, visit) => sum + Math.log(visit.samples_per_second), 0) / counted.length);
    const latency = visits.findLast((visit) => visit.latency_ms)?.latency_ms;
    return { x: size, y, range: [Math.min(y, ...blocks), Math.max(y, ...blocks)], latency };
  }).sort((a, b) => a.x - b.x);
}

const dashOf = (index) => DASHES[Math.floor(index / COLOURS) % DASHES.length];
const stroke = (tone, shape, borderTopStyle) => h(`span.stroke.${shape}`, { "aria-hidden": "true", style: { color: `var(--${tone})`, borderTopStyle } });

/** What stands for a line in a legend or a table. Lines beyond the colours differ in their dashes. */
export const seriesKey = (index) => stroke(`series-${index % COLOURS}`, "", dashOf(index)[0]);

export function line(label, data, index) {
  const tone = colour(`series-${index % COLOURS}`);
  const look = { borderColor: tone, backgroundColor: tone, borderWidth: 2, borderDash: dashOf(index)[1], pointRadius: 3 };
  return { label, data, showLine: true, order: 2, key: () => seriesKey(index), ...look };
}

export function marker(label, data, tone, pointStyle, pointRadius = 8) {
  const look = { borderColor: colour(tone), backgroundColor: "transparent", borderWidth: 2.5, pointBorderWidth: 2.5 };
  return { label, data, pointStyle, pointRadius, pointHoverRadius: pointRadius + 1, clip: false, order: 1, key: () => stroke(tone, pointStyle), ...look };
}

const limitLine = (label, data, tone) => (
  { ...marker(label, data, tone, "line", 0), showLine: true, borderWidth: 1.5, borderDash: [6, 5], key: () => stroke(tone, "", "dashed") });

export const answerMarker = ({ mark, verdict }, data) => marker(mark, data, verdict === "inconclusive" ? "warn" : "good", "circle", 9);

const whiskers = {
  id: "whiskers",
  beforeDatasetDraw({ ctx, scales, data, chartArea }, { index }) {
    const { data: points, borderColor } = data.datasets[index];
    ctx.save();
    Object.assign(ctx, { strokeStyle: borderColor, globalAlpha: 0.5, lineWidth: 1.5 });
    ctx.beginPath();
    for (const point of points.filter((p) => p.range)) {
      const x = scales.x.getPixelForValue(point.x);
      const [low, high] = point.range.map((y) => Math.max(chartArea.top, scales.y.getPixelForValue(y)));
      for (const [from, to] of [[[x, low], [x, high]], [[x - 4, low], [x + 4, low]], [[x - 4, high], [x + 4, high]]]) {
        ctx.moveTo(...from);
        ctx.lineTo(...to);
      }
    }
    ctx.stroke();
    ctx.restore();
  },
};

/** Ticks at whole powers of `base`, with room around the outermost points. */
function logAxis(datasets, base) {
  const xs = datasets.flatMap((dataset) => dataset.data.map((point) => point.x));
  const [min, max] = xs.length ? [Math.min(...xs) / 1.25, Math.max(...xs) * 1.25] : [0.8, 80];
  const steps = base === 10 && max / min < 300 ? [1, 2, 5] : [1];
  const powers = Array.from({ length: 45 }, (_, n) => steps.map((step) => step * base ** (n - 6))).flat();
  const ticks = powers.filter((value) => value >= min && value <= max);
  // One tick gives no scale. Batch sizes are marked where they were run.
  const few = base === 10 ? [min * 1.1, Math.sqrt(min * max), max / 1.1].map((value) => Number(value.toPrecision(2))) : xs;
  const shown = ticks.length > 1 ? ticks : [...new Set(few)].sort((a, b) => a - b);
  return { type: "logarithmic", min, max, afterBuildTicks: (axis) => (axis.ticks = shown.map((value) => ({ value }))) };
}

function timeAxis(datasets) {
  const xs = datasets.flatMap((dataset) => dataset.data.map((point) => point.x));
  const [first, last] = xs.length ? [Math.min(...xs), Math.max(...xs)] : [Date.now(), Date.now()];
  const room = Math.max((last - first) / 25, 60_000);
  const parts = last - first < 4 * 86_400_000 ? { hour: "numeric", minute: "2-digit" } : {};
  const xLabel = (moment) => new Date(moment).toLocaleString(undefined, { month: "short", day: "numeric", ...parts });
  const ticks = [0.15, 0.5, 0.85].map((share) => ({ value: first - room + share * (last - first + 2 * room) }));
  return { xLabel, scale: { type: "linear", min: first - room, max: last + room, afterBuildTicks: (axis) => (axis.ticks = ticks) } };
}

export function sizeAxis(sizes) {
  const top = Math.max(...sizes.map((size) => size ?? 0), 2 ** 20);
  return { y: "peak memory", yLabel: (size) => (size ? bytes(size).replace(".00", "") : "0"), yStep: 2 ** Math.ceil(Math.log2(top / 5)) };
}

/** `describe()` gives the datasets and axes. It is asked again when the data or the theme changes. */
export function plot(label, describe, isTall = false) {
  const canvas = h("canvas", { role: "img", "aria-label": label });
  // The canvas's own legend would be cut off on a phone.
  const legend = h("ul.legend");
  let chart;
  function draw() {
    if (!canvas.isConnected || canvas.closest("[hidden]")) return;
    const { datasets: all, x, y, base = 2, yLabel = figure, yStep, isTime, ranges } = describe();
    const datasets = all.filter((dataset) => dataset.data.length);
    const { xLabel, scale } = isTime ? timeAxis(datasets) : { xLabel: figure, scale: ranges ? { type: "linear", ...ranges.x } : logAxis(datasets, base) };
    fill(legend, datasets.filter((dataset) => dataset.key).map((dataset) => h("li", null, dataset.key(), dataset.legend ?? dataset.label)));
    const [muted, grid] = [colour("muted"), colour("line")];
    const axis = (text, callback, ticks) => ({
      title: { display: true, text, color: muted },
      ticks: { color: muted, callback, maxRotation: 0, ...ticks },
      grid: { color: grid, tickColor: "transparent" },
      border: { display: false },
    });
    const tip = ({ dataset, raw }) => [raw.label ?? dataset.label, `${x}: ${xLabel(raw.x)}`, `${y}: ${yLabel(raw.y)}`];
    const points = datasets.flatMap((dataset) => dataset.data);
    // A very wide interval is cut off, or the points would lie flat on the axis.
    const top = Math.min(Math.max(0, ...points.flatMap((point) => point.range ?? [])), 1.5 * Math.max(0, ...points.map((point) => point.y)));
    const addressAt = (event) => chart.getElementsAtEventForMode(event, "nearest", { intersect: true }).map(({ datasetIndex, index }) => datasets[datasetIndex].data[index].address)[0];
    const options = {
      elements: { point: { hitRadius: 8 } },
      onHover: (event) => (canvas.style.cursor = addressAt(event) ? "pointer" : ""),
      onClick: (event) => addressAt(event) && location.assign(addressAt(event)),
      // Animation would take processor time from what is being measured.
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "nearest", intersect: false },
      scales: {
        x: { ...axis(x, xLabel), ...scale },
        y: { ...axis(y, yLabel, { maxTicksLimit: 7, stepSize: yStep }), beginAtZero: true, grace: "8%", suggestedMax: top, ...ranges?.y },
      },
      plugins: {
        legend: { display: false },
        tooltip: { displayColors: false, callbacks: { label: tip } },
      },
    };
    Chart.defaults.font.family = getComputedStyle(canvas).fontFamily;
    chart?.destroy();
    chart = new Chart(canvas, { type: "scatter", data: { datasets }, options, plugins: [whiskers] });
  }
  return { element: h("div", null, legend, h(isTall ? "div.plot.tall" : "div.plot", null, canvas)), draw, destroy: () => chart?.destroy() };
}

export function throughputChart(trials, best) {
  const datasets = seriesOf(trials).map((own, index) => line(own.label, throughputPoints(own.trials), index));
  const failed = trials.filter((trial) => !PASSED.includes(trial.status));
  const at = (point, label) => ({ x: point.batch_size, y: point.samples_per_second ?? 0, label });
  datasets.push(marker("failed", failed.map((trial) => at(trial, `${trial.series}: ${trial.status}`)), "bad", "crossRot", 7));
  if (best?.baseline && best.mark !== "baseline") datasets.push(marker("baseline", [at(best.baseline, `baseline, ${best.baseline.dtype}`)], "muted", "rectRot", 9));
  if (best) datasets.push(answerMarker(best, [{ ...at(best), range: best.samples_per_second_interval }]));
  return { datasets, x: "batch size", y: "samples/s" };
}

export function memoryChart(trials, budget, headroom) {
  const peaks = (own) => [...Map.groupBy(own.filter((t) => t.peak_memory_bytes), (t) => t.batch_size)]
    .map(([x, visits]) => ({ x, y: Math.max(...visits.map((visit) => visit.peak_memory_bytes)) }))
    .sort((a, b) => a.x - b.x);
  const datasets = seriesOf(trials).map((own, index) => line(own.label, peaks(own.trials), index));
  const sizes = trials.map((trial) => trial.batch_size);
  const level = (label, y, tone) => limitLine(label, [Math.min(...sizes) / 1.1, Math.max(...sizes) * 1.1].map((x) => ({ x, y })), tone);
  if (budget && sizes.length) datasets.push(level("budget", budget, "bad"));
  if (budget && sizes.length && headroom) datasets.push(level("less headroom", budget * (1 - headroom), "warn"));
  return { datasets, x: "batch size", ...sizeAxis([budget, ...trials.map((trial) => trial.peak_memory_bytes)]) };
}

function drawLimit(datasets, limit) {
  const top = Math.max(0, ...datasets.flatMap((dataset) => dataset.data.map((point) => point.y)));
  datasets.push(limitLine("limit", [0, top].map((y) => ({ x: limit, y })), "bad"));
}

export function latencyChart(trials, best, limit) {
  const hasLimit = limit && trials.some((trial) => trial.latency_ms);
  const series = seriesOf(trials).map((own) => ({ ...own, points: throughputPoints(own.trials).filter((point) => point.latency || !hasLimit) }));
  const hasCalls = trials.length > 0 && series.every((own) => own.points.every((point) => point.latency));
  const place = ({ x: size, y, latency }) => ({ x: hasCalls && latency ? latency.p95 : (1000 * size) / y, y, label: `batch size ${size}` });
  const datasets = series.map((own, index) => line(own.label, own.points.map(place), index));
  if (best) datasets.push(answerMarker(best, [place({ x: best.batch_size, y: best.samples_per_second, latency: best.latency_ms })]));
  if (hasLimit) drawLimit(datasets, limit);
  return { datasets, x: hasCalls ? "p95 latency of a call, ms" : "time of a step, ms", y: "samples/s", base: 10 };
}

/** For generation. `key` names the time in a trial, in the answer and in `limits`. */
export function tokenChart(trials, best, limits, key, x) {
  const place = (ms, size, y) => (ms ? [{ x: ms, y, label: `batch size ${size}` }] : []);
  const points = (own) => throughputPoints(own).flatMap(({ x: size, y }) => place(own.findLast((t) => t.batch_size === size && t[key])?.[key], size, y));
  const datasets = seriesOf(trials).map((own, index) => line(own.label, points(own.trials), index));
  if (best) datasets.push(answerMarker(best, place(best[key], best.batch_size, best.samples_per_second)));
  if (limits[key]) drawLimit(datasets, limits[key]);
  return { datasets, x, y: "samples/s", base: 10 };
}

/** The losses in the test of learning: the user's own setting first. */
export const testedLossChart = (curves) => ({
  datasets: curves.map(({ label, points }, index) => ({ ...line(label, points, index ? index - 1 : COLOURS - 1), pointRadius: 0 })),
  x: "samples trained on",
  y: "loss",
  ranges: { x: { min: 0 }, y: { beginAtZero: false } },
});

/** The leading settings get a colour each, and the others are grey. The axis leaves out the steep start. */
export function lossChart({ curves, start_loss: start, target_loss: target }) {
  const drawn = curves.filter((curve) => curve.points.length);
  const ranked = drawn.filter((curve) => curve.outcome === "finished" || curve.roles.length)
    .sort((a, b) => b.roles.length - a.roles.length || b.runs - a.runs || a.final_loss - b.final_loss).slice(0, COLOURS);
  const name = ({ label, remark }) => (remark ? `${label} (${remark})` : label);
  const data = ({ points }) => [{ x: 0, y: start }, ...points.map(({ seconds, loss }) => ({ x: seconds, y: loss }))];
  const grey = { borderColor: colour("muted"), backgroundColor: colour("muted"), borderWidth: 0.6, pointRadius: 0, order: 3, legend: "other settings" };
  const datasets = [
    ...ranked.map((curve, index) => ({ ...line(name(curve), data(curve), index), borderWidth: curve.roles.includes("answer") ? 3.5 : 2 })),
    ...drawn.filter((curve) => !ranked.includes(curve))
      .map((curve, index) => ({ ...line(name(curve), data(curve), 0), ...grey, key: index ? null : () => stroke("muted", "", "solid") })),
  ];
  const end = Math.max(...drawn.map(({ points }) => points.at(-1).seconds));
  if (target != null) datasets.push(limitLine("target", [0, end].map((x) => ({ x, y: target })), "good"));
  const later = (ranked.length ? ranked : drawn).flatMap(({ points }) => points.slice(Math.floor(points.length / 3)).map(({ loss }) => loss));
  const [low, high] = [Math.min(...later), Math.min(Math.max(...later), Math.max(start, Math.min(...later)))];
  const room = (high - low || Math.abs(high) || 1) / 10;
  const y = { min: low - room, max: high + room, beginAtZero: false, grace: 0, afterBuildTicks: (axis) => (axis.ticks = axis.ticks.slice(1, -1)) };
  return { datasets, x: "seconds of training", y: "loss", ranges: { x: { min: 0 }, y } };
}
