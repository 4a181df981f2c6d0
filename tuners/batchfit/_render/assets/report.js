// Draws the rows that rows.py has worded, around the charts.
import { card, download, factList, fill, h, refill, statusBadge, table } from "./dom.js";
import { isInformative, latencyChart, lossChart, memoryChart, plot, throughputChart, tokenChart } from "./charts.js";

const TOOLS = { torch: "PyTorch", lightning: "Lightning", transformers: "Transformers", keras: "Keras", generate: "generate", pipeline: "pipeline" };
const LONGEST_TILE = 48;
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
  ];
  const [top, notes, details, rows] = [h("div.stack"), h("div.stack"), h("div.columns"), h("div.stack")];
  const peak = h("p.notice", { hidden: true });
  const [speed, memory, latency] = [
    card("Throughput", plots[0].element, peak, h("p.small.muted", null, "Whiskers span the timed blocks at each size; at the circle they are its 95% interval.")),
    card("Memory", plots[1].element),
    card("Throughput against latency", plots[2].element),
  ];
  const race = card("Loss against time", plots[3].element, h("p.small.muted", null, "Each line is a batch size at a learning rate, from the same starting weights. Repeated ones show the mean of their repeats."));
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
    fill(top, answer ? answerPanel(state, answer) : report && noAnswerPanel(state));
    fill(notes, report && notesPanel(report));
    fill(details, Object.entries(sections).map(factsPanel));
    refill(rows, null, state.rows.length > 0 && trialsPanel(state));
    draw();
  }
  const element = h("div.stack", null, top, underAnswer, speed, notes, small, details, rows);
  return { element, show, draw, destroy: () => plots.forEach((each) => each.destroy()) };
}

function answerPanel({ headline, patch, apply, command, snippets, report }, facts) {
  const tile = ({ label, value, note }) => h(value.length > LONGEST_TILE ? "div.long" : "div", null, h("dt", null, label), h("dd.value", null, value), note && h("dd.small.muted", null, note));
  return h(`section.card.stack.answer.${report.recommendation.verdict ?? ""}`, { "aria-label": "Answer" },
    h("p.sentence", null, headline),
    h("dl.tiles", null, facts.map(tile)),
    patch && patchPanel(patch, apply, command),
    command ? commandPanel(command) : snippets.length > 0 && snippetPanel(snippets));
}

function noAnswerPanel({ headline, report: { error } }) {
  const [cause, ...trace] = headline.split("\n\n");
  // The last paragraph says what to do, unless it is a part of the traceback.
  const nextStep = trace.length > 0 && !trace.at(-1).includes("\n") && trace.pop();
  return h("section.card.stack", { "aria-label": error && "Error" },
    error && h("div", null, h("span.badge.bad", null, error.code)),
    h("p.sentence", null, cause),
    nextStep && h("p.notice", null, nextStep),
    trace.length > 0 && h("pre", { tabindex: 0 }, trace.join("\n\n")));
}

/** `text` is for a source that does not show all that is to be copied. */
async function copyText(source, button, text = source.textContent) {
  try {
    await navigator.clipboard.writeText(text);
    fill(button, "Copied");
  } catch {
    // There is no clipboard on plain HTTP from another machine.
    getSelection().selectAllChildren(source);
    const put = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    source.addEventListener("copy", put);
    fill(button, document.execCommand("copy") ? "Copied" : "Selected");
    source.removeEventListener("copy", put);
  }
}

function patchPanel({ text, lines, notes, is_for_git: isForGit }, apply, command) {
  const shown = h("pre.patch", { tabindex: 0, role: "group", "aria-label": "Patch" }, lines.map(([line, style]) => h(`span.${style}`, null, `${line}\n`)));
  const copy = h("button", { onclick: () => copyText(shown, copy, text), "aria-live": "polite" }, "Copy patch");
  const save = h("button", { onclick: () => download("batchfit.patch", "text/x-diff", text) }, "Download patch");
  return h("div.stack", null, shown, h("div.row", null, copy, save),
    notes.map((note) => h("p.small.muted", null, note.split("`").map((part, index) => (index % 2 ? h("code", null, part) : part)))),
    h("p", null, "Apply this patch with ", h("code", null, apply),
      isForGit && [", or in the project's folder with ", h("code", null, "git apply -p1 batchfit.patch")], command ? ". Then run:" : "."));
}

function commandPanel(command) {
  const line = h("pre", { tabindex: 0, role: "group", "aria-label": "Command" }, command);
  const copy = h("button", { onclick: () => copyText(line, copy), "aria-live": "polite" }, "Copy command");
  return h("div.stack", null, line, h("div.row", null, copy));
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
    await copyText(code, copy);
  }
  return h("div.stack", null, h("div.row", null, copy, h("span.small.muted", null, " or show it for"), tabs), code);
}

function notesPanel(report) {
  const item = (tone) => (note) => h("li", null, h(`span.badge.${tone}`, null, note.code), h("span", null, note.message));
  const items = [...report.advice.map(item("good")), ...report.warnings.map(item("warn"))];
  return items.length > 0 && card("Advice and warnings", h("ul.notes", null, items));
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
