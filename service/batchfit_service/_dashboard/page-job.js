// One job: its progress while it runs, then its report.
import { api, jobPath, query, request, rerunPath, submit, whenBack } from "./api.js";
import { download, fill, h, jobBadge, refill } from "./dom.js";
import { titleOf } from "./format.js";
import { continuePanel, showLookup } from "./job-panels.js";
import { jobLink, namedObjective, when } from "./labels.js";
import { reportView } from "./report.js";
import { actionButton, confirmed, keepDrawn, repeat } from "./states.js";

const RECONNECT_MS = 2000;

export async function jobPage({ show, id, signal }) {
  const path = jobPath(id);
  let job = await api(path, { signal });
  let events;
  let latest = 0;
  let isComplete = false;
  const [next, lookup] = [h("div.stack"), h("div.stack")];
  const view = reportView(next, lookup);
  const [header, notice, progress] = [h("div.spread"), h("div.stack"), h("div.stack", { role: "status" })];
  const offline = h("p.notice", { role: "status", hidden: true }, "The connection was lost. Reconnecting…");
  const output = h("pre", { tabindex: 0 });
  const logs = h("details.card", { ontoggle: loadLogs }, h("summary", null, "Logs"), output);
  const descriptor = h("details.card", null, h("summary", null, "Descriptor"), h("pre", { tabindex: 0 }, JSON.stringify(job.spec, null, 2)));

  async function loadLogs() {
    if (!logs.open) return;
    const text = await api(`${path}/logs`, { signal }).catch((error) => whenBack(error, loadLogs, signal) ?? error.message);
    if (text !== output.textContent) fill(output, text || "The model has printed nothing.");
  }

  async function remove() {
    const text = "Its trials and its stored answer go too, so lookups will no longer find it. This cannot be undone.";
    if (!(await confirmed("Delete this job?", text, "Delete job"))) return;
    await api(path, { method: "DELETE" });
    location.replace("#/jobs");
  }

  function actions() {
    const act = (selector, label, action) => actionButton(selector, label, notice, action);
    if (!job.report) return act("button.danger.writes", "Cancel", () => api(`${path}/cancel`, { method: "POST" }));
    return [
      // A published job's root is a folder on another machine.
      act("button.writes", "Rerun", () => submit(job.report.origin === "published" ? { ...job.spec, root: "." } : job.spec, { path: rerunPath(job.id) })),
      h("a.button.writes", { href: `#/new${query({ from: job.id })}` }, "Edit and run"),
      job.spec.name && job.status === "succeeded" && h("a.button", { href: `#/history${query({ name: job.spec.name })}` }, "History"),
      job.recommendation && h("a.button", { href: `#/compare${query({ workload_of: job.id })}` }, "Compare devices"),
      act("button", "JSON", () => download(`batchfit-${job.id.slice(0, 8)}.json`, "application/json", JSON.stringify(job.report, null, 2))),
      h("a.button", { href: `/api/v1${path}/trials?format=csv`, download: true }, "CSV"),
      act("button.danger.writes", "Delete", remove),
    ];
  }

  async function render() {
    const about = [job.spec.name && job.spec.model.source, job.spec.mode, namedObjective(job.report?.objective ?? job.spec.objective), job.device, job.report?.origin === "published" && "published"];
    const earlier = job.resumed_from && [" · ", jobLink(job.resumed_from, "continues an earlier job")];
    const number = ++latest;
    const data = await request(`/views${path}`, { signal });
    if (number !== latest) return;
    refill(header, job.status,
      h("div", null, h("div.row", null, h("h1", null, titleOf(job.spec)), jobBadge(job)), h("p.muted", null, about.filter(Boolean).join(" · "), " · ", when(job.created_at), earlier)),
      h("div.actions", null, actions()));
    fill(progress, !data.report && h("p.card.answer.sentence", null, data.headline));
    view.show(data);
    if (isComplete || !job.report) return;
    isComplete = true;
    fill(next, data.time_to_continue && continuePanel(id, data.time_to_continue));
    // Not awaited: the first check lists the devices, which takes seconds.
    if (job.recommendation) showLookup(lookup, id, signal);
  }

  // The event stream tells of an outage.
  const renderIfReachable = () => render().catch((error) => {
    if (!error.problem && !signal.aborted) throw error;
    whenBack(error, renderIfReachable, signal);
  });

  // A browser has six connections to a host, so a hidden tab gives its own up.
  function listen() {
    events?.close();
    if (signal.aborted || job.report || document.hidden) return;
    events = new EventSource(`/api/v1${path}/events`);
    let isDue = false;
    // A burst of stored trials is drawn once.
    const on = (name, apply = () => {}) => events.addEventListener(name, ({ data }) => {
      apply(JSON.parse(data));
      if (!isDue) setTimeout(() => (isDue = false) || renderIfReachable(), 50);
      isDue = true;
    });
    on("status", ({ status }) => ["queued", "running"].includes(status) && (job.status = status));
    on("trial");
    on("progress");
    on("end", (ended) => {
      events.close();
      job = ended;
      loadLogs();
    });
    events.onopen = () => (offline.hidden = true);
    events.onerror = () => {
      offline.hidden = false;
      // The browser retries a broken connection by itself, but not a refusal such as a 503.
      if (events.readyState === EventSource.CLOSED) setTimeout(retry, RECONNECT_MS);
    };
  }

  async function retry() {
    const error = await api(path, { signal }).then(() => null, (caught) => caught);
    if (error?.problem?.status === 404) fill(offline, "This job has been deleted.");
    else listen();
  }

  function refresh() {
    if (isComplete || !offline.hidden) return;
    loadLogs();
    if (job.status !== "running") renderIfReachable();
  }

  show(titleOf(job.spec), header, notice, offline, progress, view.element, logs, descriptor);
  keepDrawn(view, signal);
  await render();
  listen();
  document.addEventListener("visibilitychange", listen, { signal });
  signal.addEventListener("abort", () => events?.close());
  repeat(signal, 3, refresh);
}
