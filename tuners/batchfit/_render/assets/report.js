// Draws the rows that rows.py has worded, around the charts.
import { answerPanel, noAnswerPanel } from "./answer.js";
import { card, factList, fill, h, refill, statusBadge, table } from "./dom.js";
import { isInformative, latencyChart, lossChart, memoryChart, plot, testedLossChart, throughputChart, tokenChart } from "./charts.js";

const TOKEN_TIMES = [["first_token_ms", "the first token"], ["per_token_ms", "each later token"]];

/** The body of a job's page. `show` takes what `view_data` in html.py returns. */
export function reportView(...underAnswer) {
  let state;
  const trials = () => state.trials.map((trial, index) => ({ ...trial, series: state.rows[index].series })).filter(isInformative);
  const best = () => state.mark && { ...state.report.recommendation, mark: state.mark };
  const budget = () => state.report?.memory_budget_bytes ?? state.spec.limits.memory;
  const plots = [
    plot("Throughput against batch size. The trials table has the figures.", () => throughputChart(trials(), best()), true),
    plot("Peak memory against batch size, with the budget.", () => memoryChart(trials(), budget(), state.spec.limits.headroom)),
    plot("Throughput against latency.", () => latencyChart(trials(), best(), state.spec.limits.latency_ms)),
    plot("Loss against training time, for each batch size and learning rate. The trials table has the figures.", () => lossChart(state.race), true),
    plot("Loss against samples in the test of learning, for your setting and the faster one.", () => testedLossChart(state.tested_losses)),
  ];
  const [top, notes, details, rows] = [h("div.stack"), h("div.stack"), h("div.columns"), h("div.stack")];
  const peak = h("p.notice", { hidden: true });
  const [speed, memory, latency] = [
    card("Throughput", plots[0].element, peak, h("p.small.muted", null, "Whiskers span the timed blocks at each size; at the circle they are its 95% interval.")),
    card("Memory", plots[1].element),
    card("Throughput against latency", plots[2].element),
  ];
  const raceTimes = h("div.stack");
  const race = card("Loss against time", plots[3].element,
    h("p.small.muted", null, "Each line is a batch size at a learning rate, from the same starting weights. Repeated ones show the mean of their repeats."), raceTimes);
  const losses = h("div.losses", null, plots[4].element);
  const tokens = TOKEN_TIMES.map(([key, words]) => {
    const own = plot(`Throughput against the time for ${words}.`, () => tokenChart(trials(), best(), state.spec.limits, key, `time for ${words}, ms`));
    plots.push(own);
    return { key, element: card(`Throughput against ${words}`, own.element) };
  });
  const small = h("div.columns", null, memory, latency);
  const draw = () => state && plots.forEach((each) => each.draw());

  function show(next) {
    const { report, facts: { Answer: answer, ...sections } } = (state = next);
    speed.hidden = latency.hidden = !trials().some((trial) => trial.samples_per_second);
    memory.hidden = !trials().some((trial) => trial.peak_memory_bytes);
    if (state.race?.curves.some((curve) => curve.points.length) && !race.parentElement) speed.before(race);
    small.append(...tokens.filter(({ key }) => trials().some((trial) => trial[key] && trial.samples_per_second)).map(({ element }) => element));
    small.hidden = memory.hidden && latency.hidden;
    fill(peak, state.why_not_the_peak).hidden = !state.why_not_the_peak;
    refill(raceTimes, null, state.race?.table && racePanel(state.race));
    fill(top, answer ? answerPanel(state, answer, state.tested_losses.length > 0 && losses) : report && noAnswerPanel(state));
    fill(notes, notesPanel(state.notes));
    fill(details, Object.entries(sections).map(factsPanel));
    refill(rows, null, state.rows.length > 0 && trialsPanel(state));
    draw();
  }
  const element = h("div.stack", null, top, underAnswer, speed, notes, small, details, rows);
  return { element, show, draw, destroy: () => plots.forEach((each) => each.destroy()) };
}

function racePanel({ table: [headings, ...rows], note }) {
  const column = (title, index) => ({ title: title || "note", kind: index < headings.length - 1 ? "number" : "", cell: (cells) => cells[index] });
  const columns = headings.map(column).filter((_, index) => rows.some((cells) => cells[index]));
  return [note && h("p.notice", null, note), table("Each setting's time to the target loss", columns, rows)];
}

function notesPanel(notes) {
  const item = ({ tone, code, message }) => h("li", null, h(`span.badge.${tone}`, null, code), h("span", null, message));
  return notes.length > 0 && card("Advice and warnings", h("ul.notes", null, notes.map(item)));
}

function factsPanel([title, facts]) {
  const parts = facts.filter((fact) => fact.share_of_step != null);
  const swatch = (selector, part) => h(selector, { style: { flex: part.share_of_step, background: `var(--series-${parts.indexOf(part)})` } });
  return card(title,
    parts.length > 0 && h("div.bar", { "aria-hidden": "true" }, parts.map((part) => swatch("span", part))),
    factList(facts.map((fact) => [[parts.includes(fact) && swatch("span.key", fact), fact.label], fact.value, fact.note])));
}

function trialsPanel({ headings, numeric, rows }) {
  const columns = headings.map((title, index) => ({
    title,
    kind: numeric.includes(index) ? "number" : title === "note" ? "wraps" : "",
    cell: ({ cells }) => (title === "status" ? statusBadge(cells[index]) : cells[index]),
  }));
  return card(`Trials (${rows.length})`, table("Trials", columns, rows, { isChosen: (row) => row.is_chosen }));
}
