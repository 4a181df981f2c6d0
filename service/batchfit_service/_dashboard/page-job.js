// One job: its progress while it runs, then its report.
import { api, jobPath, query, request, rerunPath, submit, whenBack } from "./api.js";
import { download, fill, h, jobBadge, refill } from "./dom.js";
import { titleOf } from "./format.js";
import { continuePanel, showLookup } from "./job-panels.js";
import { jobLink, namedObjective, when } from "./labels.js";
import { reportView } from "./report.js";
import { actionButton, confirmed, keepDrawn, repeat } from "./states.js";
import { backToList } from "./visit.js";

const RECONNECT_MS = 2000;

export async function jobPage({ show, id, signal }) {
  const path = jobPath(id);
  let job = await api(path, { signal });
  let events;
  let latest = 0;
  let isComplete = false;
  const [next, lookup, buttons] = [h("div.stack"), h("div.stack"), h("div.actions")];
  const view = reportView(next, lookup);
  const [title, notice, progress] = [h("div"), h("div.stack"), h("div.stack", { role: "status" })];
  const header = h("div.spread", null, title);
  const phone = matchMedia("(max-width: 640px)");
  // A phone's first screen is for the answer.
  const placeButtons = () => (phone.matches ? next.before(buttons, notice) : [header.append(buttons), header.after(notice)]);
  const offline = h("p.notice", { role: "status", hidden: true }, "The connection was lost. Reconnecting…");
  const output = h("pre", { tabindex: 0 });
  const logs = h("details.card", { ontoggle: loadLogs }, h("summary", null, "Logs"), output);
  const descriptor = h("pre", { tabindex: 0 });

  async function loadLogs() {
    if (!logs.open) return;
    const text = await api(`${path}/logs`, { signal }).catch((error) => whenBack(error, loadLogs, signal) ?? error.message);
    if (text !== output.textContent) fill(output, text || "The model has printed nothing.");
  }

  async function remove() {
    const text = "Its trials and its stored answer go too, so lookups will no longer find it. This cannot be undone.";
    if (!(await confirmed("Delete this job?", text, "Delete job"))) return;
    await api(path, { method: "DELETE" });
    backToList(id, `Deleted ${titleOf(job.spec)}.`);
  }

  function actions() {
    const act = (selector, label, action) => actionButton(selector, label, notice, action);
    if (!job.report) return act("button.danger.writes", "Cancel", () => api(`${path}/cancel`, { method: "POST" }));
    return [
      act("button.writes", "Rerun", () => submit(descriptor.textContent, { type: "application/yaml", path: rerunPath(job.id) })),
      h("a.button.writes", { href: `#/new${query({ from: job.id })}` }, "Edit and run"),
      job.spec.name && job.status === "succeeded" && h("a.button", { href: `#/history${query({ name: job.spec.name })}` }, "History"),
      job.recommendation && h("a.button", { href: `#/compare${query({ workload_of: job.id })}` }, "Compare devices"),
      act("button", "JSON", async () => download(`batchfit-${job.id.slice(0, 8)}.json`, "application/json", await request(`/views${path}/report`))),
      h("a.button", { href: `/api/v1${path}/trials?format=csv`, download: true }, "CSV"),
      act("button.danger.writes", "Delete", remove),
    ];
  }

  async function render() {
    const about = [job.spec.name && job.spec.model.source, job.spec.mode, namedObjective(job.report?.objective ?? job.spec.objective), job.device, job.report?.origin === "published" && "published"];
    const number = ++latest;
    const data = await request(`/views${path}`, { signal });
    if (number !== latest) return;
    const earlier = job.resumed_from && [" · ", data.has_earlier_job ? jobLink(job.resumed_from, "continues an earlier job") : "continues a job that was deleted"];
    refill(title, job.status, h("div.row", null, h("h1", null, titleOf(job.spec)), jobBadge(job)), h("p.muted", null, about.filter(Boolean).join(" · "), " · ", when(job.created_at), earlier));
    refill(buttons, job.status, actions());
    refill(descriptor, data.descriptor, data.descriptor);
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

  show(titleOf(job.spec), header, offline, progress, view.element, logs, h("details.card", null, h("summary", null, "Descriptor"), descriptor));
  placeButtons();
  phone.addEventListener("change", placeButtons, { signal });
  keepDrawn(view, signal);
  await render();
  listen();
  document.addEventListener("visibilitychange", listen, { signal });
  signal.addEventListener("abort", () => events?.close());
  repeat(signal, 3, refresh);
}
