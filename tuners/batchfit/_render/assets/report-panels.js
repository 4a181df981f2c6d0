import { card, factList, fill, h, statusBadge, table } from "./dom.js";
import { bytes, duration, figure, milliseconds, percent, placeOf, times } from "./format.js";
import { seriesOf } from "./charts.js";

const TOOLS = { torch: "PyTorch", lightning: "Lightning", transformers: "Transformers", keras: "Keras" };
const LIMITS = {
  compute: "the arithmetic itself",
  overhead: "each step's fixed cost",
  memory: "more would be faster",
  input: "waiting for data",
  transfer: "copying batches over",
};
const PURPOSES = { finalist: "finalist", confirm: "confirmation", baseline: "baseline" };

export function answerPanel(report, snippets) {
  const best = report.recommendation;
  const tile = (label, value, detail) => value && h("div", null, h("dt", null, label), h("dd.value", null, value), h("dd.small.muted", null, detail));
  const interval = best.samples_per_second_interval;
  return h("section.card.stack.answer", { "aria-label": "Answer" },
    h("p.sentence", null, best.reason),
    h("dl.tiles", null,
      tile("Batch size", figure(best.batch_size), best.accumulation_steps > 1 ? `× ${best.accumulation_steps} accumulated` : best.confirmed ? "confirmed" : "not confirmed"),
      tile("Dtype", best.dtype, `on ${placeOf(best)}`),
      tile("Samples/s", figure(best.samples_per_second), interval && `${figure(interval[0])} to ${figure(interval[1])}`),
      tile("Gain", times(best.speedup), best.baseline && `over batch size ${figure(best.baseline.batch_size)}`),
      tile("Peak memory", bytes(best.peak_memory_bytes), report.memory_budget_bytes && `of ${bytes(report.memory_budget_bytes)}`),
      tile("Limited by", best.bottleneck, LIMITS[best.bottleneck])),
    snippets.length > 0 && snippetPanel(snippets));
}

function snippetPanel(snippets) {
  const code = h("pre", { tabindex: 0, role: "group", "aria-label": "Code", hidden: true });
  const copy = h("button", { onclick: copyCode, "aria-live": "polite" }, "Copy code");
  let chosen = snippets[0];
  const tabs = snippets.map((snippet) =>
    h("button.quiet", { "aria-pressed": "false", onclick: () => show(snippet, code.hidden || snippet !== chosen) }, TOOLS[snippet.target] ?? snippet.target));
  function show(snippet, isShown) {
    [chosen, code.hidden] = [snippet, !isShown];
    fill(code, snippet.code);
    fill(copy, "Copy code");
    tabs.forEach((tab, index) => tab.setAttribute("aria-pressed", isShown && snippets[index] === snippet));
  }
  async function copyCode() {
    show(chosen, true);
    try {
      await navigator.clipboard.writeText(chosen.code);
      fill(copy, "Copied");
    } catch {
      // There is no clipboard on plain HTTP from another machine.
      getSelection().selectAllChildren(code);
      fill(copy, document.execCommand("copy") ? "Copied" : "Selected");
    }
  }
  return h("div.stack", null, h("div.row", null, copy, h("span.small.muted", null, " or show it for"), tabs), code);
}

export function notesPanel(report) {
  const item = (tone) => (note) => h("li", null, h(`span.badge.${tone}`, null, note.code.replaceAll("_", " ")), h("span", null, note.message));
  const items = [...report.advice.map(item("good")), ...report.warnings.map(item("warn"))];
  return items.length > 0 && card("Advice and warnings", h("ul.notes", null, items));
}

export function stepPanel(best) {
  const { step, flops, loader } = best;
  const parts = [["Waiting for data", step.data_wait_ms, 2], ["Copying to the device", step.transfer_ms, 1], ["Computing", step.compute_ms, 0]]
    .filter(([, ms]) => ms != null)
    .map(([label, ms, tone]) => ({ label, ms, background: `var(--series-${tone})` }));
  const whole = parts.reduce((sum, part) => sum + part.ms, 0);
  const rate = (value) => value && `${figure(value)} samples/s`;
  const arithmetic = flops && (flops.per_second >= 1e12 ? `${figure(flops.per_second / 1e12)} TFLOP/s` : `${figure(flops.per_second / 1e9)} GFLOP/s`);
  return card("Where a step's time goes",
    h("div.bar", { "aria-hidden": "true" }, parts.map(({ ms, background }) => h("span", { style: { flex: ms / whole, background } }))),
    factList([
      ...parts.map(({ label, ms, background }) => [[h("span.key", { style: { background } }), label], `${milliseconds(ms)} · ${percent(ms / whole)}`]),
      ["With your loader", rate(step.end_to_end_samples_per_second)],
      [`With ${loader?.workers} workers`, loader?.samples_per_second !== step.end_to_end_samples_per_second && rate(loader?.samples_per_second)],
      ["Host CPU busy", percent(step.host_cpu_share)],
      ["Device busy", percent(step.device_utilization)],
      ["Arithmetic", arithmetic && [arithmetic, flops.share && `${percent(flops.share)} of peak`].filter(Boolean).join(" · ")],
      ["Latency, p50 and p95", best.latency_ms && `${milliseconds(best.latency_ms.p50)} · ${milliseconds(best.latency_ms.p95)}`],
      ["Tokens/s", figure(best.tokens_per_second)],
      ["Compiling", duration(best.compile_seconds)],
    ]));
}

export function rulesPanel({ recommendation: best, crossover }) {
  const rule = best.rule_of_thumb ?? {};
  const based = (found, show) => found && [show(found.value), " ", h("span.badge", null, found.basis)];
  const facts = factList([
    ["Fixed time per step", based(rule.step_ms, milliseconds)],
    ["Time per sample", based(rule.sample_ms, milliseconds)],
    ["Fixed memory", based(rule.fixed_memory_bytes, bytes)],
    ["Memory per sample", based(rule.sample_memory_bytes, bytes)],
    ["90% of peak speed from", based(rule.efficient_batch_size, figure)],
    ["Largest batch that fits", based(rule.largest_batch_size, figure)],
    ["Devices cross at", crossover && `${figure(crossover.batch_size)}: ${crossover.below} below, ${crossover.above} above`],
    ["Energy per sample", best.joules_per_sample && `${figure(best.joules_per_sample)} J`],
    ["Time per epoch", duration(best.seconds_per_epoch)],
    ["Cost per million samples", figure(best.cost_per_million_samples)],
    ["Cost per epoch", figure(best.cost_per_epoch)],
  ]);
  return facts && card("Rule of thumb and cost", facts);
}

export function setupPanel({ workload, environment, elapsed_seconds: seconds }) {
  return h("details.card", null, h("summary", null, "What ran"), factList([
    ["Model", workload?.model_class.split(".").pop()],
    ["Parameters", workload && `${figure(workload.parameters)}, ${figure(workload.trainable_parameters)} trainable`],
    ["Weights", workload?.weights],
    ["Inputs", workload?.input_shapes.slice(0, 3).map((shape) => shape.join(" × ")).join(", ")],
    ["Devices", environment?.devices.map((device) => device.name).join(", ")],
    ["Framework", environment && `${environment.framework} ${environment.framework_version}, ${environment.threads} threads`],
    ["Host", environment?.host],
    ["Tuning took", duration(seconds)],
  ]));
}

export function trialsPanel(trials, best) {
  const { labelOf } = seriesOf(trials);
  const columns = [
    { title: "#", kind: "number", cell: (t) => String(t.number) },
    { title: "Batch", kind: "number", cell: (t) => figure(t.batch_size) },
    { title: "Dtype", cell: labelOf },
    { title: "Samples/s", kind: "number", cell: (t) => figure(t.samples_per_second) },
    { title: "Memory", kind: "number", cell: (t) => bytes(t.peak_memory_bytes) },
    { title: "First step", kind: "number", cell: (t) => duration(t.first_step_seconds) },
    { title: "Status", cell: (t) => statusBadge(t.status) },
    { title: "Note", kind: "wraps", cell: (t) => [PURPOSES[t.purpose], t.message?.slice(0, 300)].filter(Boolean).join("; ") },
  ];
  const isBest = (t) => best && t.batch_size === best.batch_size && labelOf(t) === labelOf(best);
  return card(`Trials (${trials.length})`, table("Trials", columns, trials, isBest));
}
