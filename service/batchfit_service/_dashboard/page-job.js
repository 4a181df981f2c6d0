import { api, jobPath, query, submit } from "./api.js";
import { download, fill, h, statusBadge } from "./dom.js";
import { ago, figure, titleOf } from "./format.js";
import { reportView } from "./report.js";
import { actionButton, refill, repeat } from "./states.js";

const RECONNECT_MS = 2000;

export async function jobPage({ show, id, signal }) {
  const path = jobPath(id);
  let job = await api(path, { signal });
  let events;
  const trials = new Map();
  const view = reportView();
  const [header, notice, progress] = [h("div.spread"), h("div.stack"), h("div.stack", { role: "status" })];
  const offline = h("p.notice", { role: "status", hidden: true }, "The connection was lost. Reconnecting…");
  const output = h("pre", { tabindex: 0 });
  const logs = h("details.card", { ontoggle: loadLogs }, h("summary", null, "Logs"), output);
  const descriptor = h("details.card", null, h("summary", null, "Descriptor"), h("pre", { tabindex: 0 }, JSON.stringify(job.spec, null, 2)));

  async function loadLogs() {
    if (!logs.open) return;
    const text = await api(`${path}/logs`, { signal }).catch((error) => error.message);
    if (text !== output.textContent) fill(output, text || "The model has printed nothing.");
  }

  function actions() {
    const act = (selector, label, action) => actionButton(selector, label, notice, action);
    if (!job.report) return act("button.danger.writes", "Cancel", () => api(`${path}/cancel`, { method: "POST" }));
    return [
      // A published job's root is a folder on another machine.
      act("button.writes", "Rerun", () => submit(job.report.origin === "published" ? { ...job.spec, root: "." } : job.spec)),
      job.recommendation && h("a.button", { href: `#/compare${query({ workload_of: job.id })}` }, "Compare devices"),
      act("button", "JSON", () => download(`batchfit-${job.id.slice(0, 8)}.json`, "application/json", JSON.stringify(job.report, null, 2))),
      h("a.button", { href: `/api/v1${path}/trials?format=csv`, download: true }, "CSV"),
    ];
  }

  function standing() {
    if (job.status === "queued") return job.detail ? `Still ${job.detail}.` : `Waiting for its turn on ${job.device}.`;
    const passed = [...trials.values()].filter((trial) => ["ok", "pruned"].includes(trial.status));
    const [best] = passed.sort((a, b) => b.samples_per_second - a.samples_per_second);
    if (!best) return "Loading the model…";
    return `Measuring. The fastest so far is batch size ${figure(best.batch_size)} in ${best.dtype}, at ${figure(best.samples_per_second)} samples/s.`;
  }

  async function render() {
    const about = [job.spec.name && job.spec.model.source, job.spec.mode, job.device, job.report?.origin === "published" && "published", ago(job.created_at)];
    const snippets = job.recommendation ? (await api(`${path}/snippets`, { signal }).catch(() => ({ items: [] }))).items : [];
    refill(header, job.status,
      h("div", null, h("div.row", null, h("h1", null, titleOf(job.spec)), statusBadge(job.status)), h("p.muted", null, about.filter(Boolean).join(" · "))),
      h("div.actions", null, actions()));
    fill(progress, !job.report && h("p.card.answer.sentence", null, standing()));
    view.show({ spec: job.spec, report: job.report, trials: job.report?.trials ?? [...trials.values()], snippets });
  }

  // A browser has six connections to a host, so a hidden tab gives its own up.
  function listen() {
    events?.close();
    if (signal.aborted || job.report || document.hidden) return;
    events = new EventSource(`/api/v1${path}/events`);
    let isDue = false;
    // A burst of stored trials is drawn once.
    const on = (name, apply) => events.addEventListener(name, ({ data }) => {
      apply(JSON.parse(data));
      if (!isDue) setTimeout(() => (isDue = false) || signal.aborted || render(), 50);
      isDue = true;
    });
    on("status", ({ status }) => ["queued", "running"].includes(status) && (job.status = status));
    on("trial", (trial) => trials.set(trial.number, trial));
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

  async function refresh() {
    if (job.report || !offline.hidden) return;
    loadLogs();
    if (job.status !== "queued") return;
    job.detail = (await api(path, { signal }).catch(() => job)).detail;
    if (!signal.aborted && !job.report) render();
  }

  show(titleOf(job.spec), header, notice, offline, progress, view.element, logs, descriptor);
  addEventListener("themechange", view.draw, { signal });
  signal.addEventListener("abort", view.destroy);
  await render();
  listen();
  document.addEventListener("visibilitychange", listen, { signal });
  signal.addEventListener("abort", () => events?.close());
  repeat(signal, 3, refresh);
}
