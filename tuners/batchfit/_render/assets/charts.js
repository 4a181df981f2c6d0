// The charts of a report. Each trial comes with the `series` that it belongs to.
import { h } from "./dom.js";
import { bytes, figure } from "./format.js";

const PASSED = ["ok", "pruned"];

/** An interrupted trial says nothing about its size: it is neither a point nor a failure. */
export const isInformative = (trial) => trial.status !== "interrupted";

/** A canvas cannot read `light-dark()`, so an element resolves it. */
function colour(name) {
  const probe = h("span", { style: { color: `var(--${name})` } });
  document.body.append(probe);
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

const seriesOf = (trials) => [...Map.groupBy(trials, (trial) => trial.series)].map(([label, own]) => ({ label, trials: own }));

/** One point for each size: its long run or else the mean of its visits, and the range of their timed blocks. */
export function throughputPoints(trials) {
  const timed = trials.filter((trial) => trial.samples_per_second && trial.status !== "numerics");
  return [...Map.groupBy(timed, (trial) => trial.batch_size)].map(([size, visits]) => {
    const blocks = visits.flatMap((visit) => visit.timings.map((block) => block.samples / block.seconds));
    const long = visits.findLast((visit) => ["confirm", "baseline"].includes(visit.purpose));
    const y = long?.samples_per_second ?? Math.exp(visits.reduce((sum, visit) => sum + Math.log(visit.samples_per_second), 0) / visits.length);
    const latency = visits.findLast((visit) => visit.latency_ms)?.latency_ms;
    return { x: size, y, range: [Math.min(y, ...blocks), Math.max(y, ...blocks)], latency };
  }).sort((a, b) => a.x - b.x);
}

export function line(label, data, index) {
  const tone = colour(`series-${index % 6}`);
  return { label, data, showLine: true, borderColor: tone, backgroundColor: tone, borderWidth: 2, pointRadius: 3, order: 2 };
}

function marker(label, data, tone, pointStyle, pointRadius = 8) {
  const look = { borderColor: colour(tone), backgroundColor: "transparent", borderWidth: 2.5, pointBorderWidth: 2.5 };
  return { label, data, pointStyle, pointRadius, pointHoverRadius: pointRadius + 1, clip: false, order: 1, ...look };
}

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
  const afterBuildTicks = (axis) => (axis.ticks = (ticks.length ? ticks : xs.slice(0, 1)).map((value) => ({ value })));
  return { type: "logarithmic", min, max, afterBuildTicks };
}

/** `describe()` gives the datasets and axes. It is asked again when the data or the theme changes. */
export function plot(label, describe, isTall = false) {
  const canvas = h("canvas", { role: "img", "aria-label": label });
  let chart;
  function draw() {
    if (!canvas.isConnected) return;
    const { datasets, x, y, base = 2, yLabel = figure, yStep } = describe();
    const [muted, grid] = [colour("muted"), colour("line")];
    const axis = (text, callback, ticks) => ({
      title: { display: true, text, color: muted },
      ticks: { color: muted, callback, maxRotation: 0, ...ticks },
      grid: { color: grid, tickColor: "transparent" },
      border: { display: false },
    });
    const tip = ({ dataset, raw }) => [raw.label ?? dataset.label, `${x}: ${figure(raw.x)}`, `${y}: ${yLabel(raw.y)}`];
    const labels = { color: muted, usePointStyle: true, boxWidth: 7, boxHeight: 7, padding: 14, sort: (a, b) => a.datasetIndex - b.datasetIndex };
    const options = {
      // Animation would take processor time from what is being measured.
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "nearest", intersect: false },
      scales: {
        x: { ...axis(x, figure), ...logAxis(datasets, base) },
        y: { ...axis(y, yLabel, { maxTicksLimit: 7, stepSize: yStep }), beginAtZero: true, grace: "8%", suggestedMax: Math.max(0, ...datasets.flatMap((d) => d.data.flatMap((p) => p.range ?? []))) },
      },
      plugins: {
        legend: { align: "end", labels },
        tooltip: { displayColors: false, callbacks: { label: tip } },
      },
    };
    Chart.defaults.font.family = getComputedStyle(canvas).fontFamily;
    chart?.destroy();
    chart = new Chart(canvas, { type: "scatter", data: { datasets: datasets.filter((d) => d.data.length) }, options, plugins: [whiskers] });
  }
  return { element: h(isTall ? "div.plot.tall" : "div.plot", null, canvas), draw, destroy: () => chart?.destroy() };
}

export function throughputChart(trials, best) {
  const datasets = seriesOf(trials).map((own, index) => line(own.label, throughputPoints(own.trials), index));
  const failed = trials.filter((trial) => !PASSED.includes(trial.status));
  const at = (point, label) => ({ x: point.batch_size, y: point.samples_per_second ?? 0, label });
  datasets.push(marker("failed", failed.map((trial) => at(trial, `${trial.series}: ${trial.status}`)), "bad", "crossRot", 7));
  if (best?.baseline) datasets.push(marker("baseline", [at(best.baseline, `baseline, ${best.baseline.dtype}`)], "muted", "rectRot", 9));
  if (best) datasets.push(answerMarker(best, [{ ...at(best), range: best.samples_per_second_interval }]));
  return { datasets, x: "batch size", y: "samples/s" };
}

export function memoryChart(trials, budget, headroom) {
  const peaks = (own) => [...Map.groupBy(own.filter((t) => t.peak_memory_bytes), (t) => t.batch_size)]
    .map(([x, visits]) => ({ x, y: Math.max(...visits.map((visit) => visit.peak_memory_bytes)) }))
    .sort((a, b) => a.x - b.x);
  const datasets = seriesOf(trials).map((own, index) => line(own.label, peaks(own.trials), index));
  const sizes = trials.map((trial) => trial.batch_size);
  const top = Math.max(budget ?? 0, ...trials.map((trial) => trial.peak_memory_bytes ?? 0), 2 ** 20);
  const level = (label, y, tone) => ({
    ...marker(label, [Math.min(...sizes), Math.max(...sizes)].map((x) => ({ x, y })), tone, "line", 0),
    showLine: true, borderWidth: 1.5, borderDash: [6, 5],
  });
  if (budget && sizes.length) datasets.push(level("budget", budget, "bad"));
  if (budget && sizes.length && headroom) datasets.push(level("less headroom", budget * (1 - headroom), "warn"));
  const yLabel = (size) => (size ? bytes(size).replace(".00", "") : "0");
  return { datasets, x: "batch size", y: "peak memory", yLabel, yStep: 2 ** Math.ceil(Math.log2(top / 5)) };
}

export function latencyChart(trials, best) {
  const series = seriesOf(trials).map((own) => ({ ...own, points: throughputPoints(own.trials) }));
  const hasCalls = trials.length > 0 && series.every((own) => own.points.every((point) => point.latency));
  const place = ({ x: size, y, latency }) => ({ x: hasCalls && latency ? latency.p95 : (1000 * size) / y, y, label: `batch size ${size}` });
  const datasets = series.map((own, index) => line(own.label, own.points.map(place), index));
  if (best) datasets.push(answerMarker(best, [place({ x: best.batch_size, y: best.samples_per_second, latency: best.latency_ms })]));
  return { datasets, x: hasCalls ? "p95 latency of a call, ms" : "time of a step, ms", y: "samples/s", base: 10 };
}
