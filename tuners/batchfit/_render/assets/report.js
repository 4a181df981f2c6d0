import { card, fill, h } from "./dom.js";
import { latencyChart, memoryChart, plot, throughputChart } from "./charts.js";
import { answerPanel, notesPanel, rulesPanel, setupPanel, stepPanel, trialsPanel } from "./report-panels.js";

/** The body of a job's page. `show` takes its `spec`, `trials`, and once it has ended, `report`. */
export function reportView() {
  let state;
  const best = () => state.report?.recommendation;
  const budget = () => state.report?.memory_budget_bytes ?? state.spec.limits.memory;
  const plots = [
    plot("Throughput against batch size. The trials table has the figures.", () => throughputChart(state.trials, best()), true),
    plot("Peak memory against batch size, with the budget.", () => memoryChart(state.trials, budget(), state.spec.limits.headroom)),
    plot("Throughput against latency.", () => latencyChart(state.trials, best())),
  ];
  const [top, notes, step, details, trials] = [h("div.stack"), h("div.stack"), h("div.columns"), h("div.stack"), h("div.stack")];
  const charts = h("div.stack", null,
    card("Throughput", plots[0].element, h("p.small.muted", null, "Whiskers span the timed blocks at each size; the recommendation's is its 95% interval.")),
    notes,
    h("div.columns", null, card("Memory", plots[1].element), card("Throughput against latency", plots[2].element)));
  const draw = () => !charts.hidden && state && plots.forEach((each) => each.draw());

  function show(next) {
    const { report, snippets = [] } = (state = next);
    charts.hidden = !state.trials.some((trial) => trial.samples_per_second || trial.peak_memory_bytes);
    fill(top, best() ? answerPanel(report, snippets) : report && noAnswer(report));
    fill(notes, report && notesPanel(report));
    fill(step, best()?.step && stepPanel(best()), best() && rulesPanel(report));
    fill(trials, state.trials.length > 0 && trialsPanel(state.trials, best()));
    fill(details, report?.environment && setupPanel(report));
    draw();
  }
  const element = h("div.stack", null, top, charts, step, trials, details);
  return { element, show, draw, destroy: () => plots.forEach((each) => each.destroy()) };
}

function noAnswer({ error }) {
  if (!error) return h("p.card.sentence", null, "Cancelled before anything could be recommended.");
  const [cause, ...trace] = error.message.split("\n\n");
  return h("section.card.stack", { "aria-label": "Error" },
    h("div", null, h("span.badge.bad", null, error.code.replaceAll("_", " "))),
    h("p.sentence", null, cause),
    trace.length > 0 && h("pre", { tabindex: 0 }, trace.join("\n\n")));
}
