// Each device, with its running job and queue.
import { api, query } from "./api.js";
import { factList, fill, h, refill } from "./dom.js";
import { bytes, titleOf } from "./format.js";
import { jobLink } from "./labels.js";
import { empty, heading, repeat } from "./states.js";

const SHOWN_OF_QUEUE = 5;

/** `entries` are one device as each framework sees it. Its work is left out unless it `isCurrent`. */
function deviceCard(entries, names, isCurrent) {
  const [device] = entries;
  const queue = [...new Set(entries.flatMap((entry) => entry.queued_jobs))];
  const { total_memory_bytes: total, free_memory_bytes: free } = device;
  const dtypes = Object.entries(device.dtypes).map(([dtype, support]) => (support === "emulated" ? `${dtype} (emulated)` : dtype));
  const running = isCurrent && entries.find((entry) => entry.running_job)?.running_job;
  const isElsewhere = isCurrent && entries.some((entry) => entry.is_held_elsewhere);
  const state = isElsewhere ? "in use" : running ? "measuring" : isCurrent ? "idle" : "unknown";
  const link = (id) => h("div", { "data-key": id }, jobLink(id, names.get(id) ?? id.slice(0, 8)));
  const more = queue.length > SHOWN_OF_QUEUE && h("a", { href: "#/jobs?status=queued&sort=created" }, `and ${queue.length - SHOWN_OF_QUEUE} more`);
  return h("section.card.stack", { "data-key": `${device.node} ${device.id}` },
    h("div.spread", null,
      h("div", null, h("h2", null, device.name), h("p.small.muted", null, `${device.id} on ${device.node}`)),
      h(`span.badge.${{ "in use": "warn", measuring: "live" }[state] ?? ""}`, null, state)),
    total && free != null && h("div.bar", { "aria-hidden": "true" }, h("span", { style: { width: `${100 * (1 - free / total)}%`, background: "var(--series-0)" } })),
    factList([
      ["Memory", total ? (free == null ? bytes(total) : `${bytes(free)} free of ${bytes(total)}`) : "unknown"],
      ["Frameworks", entries.map((entry) => `${entry.framework} ${entry.framework_version}`).join(", ")],
      ["Driver", device.driver],
      ["Dtypes", dtypes.join(", ")],
      ["Running", isCurrent && (isElsewhere ? "a job outside this service" : running ? link(running) : "nothing")],
      ["Waiting for it", isElsewhere && running && link(running)],
      [`Queue (${queue.length})`, isCurrent && (queue.length ? [queue.slice(0, SHOWN_OF_QUEUE).map(link), more] : "empty")],
    ]));
}

export async function devicesPage({ show, signal }) {
  const [region, notice] = [h("div.columns"), h("p.notice", { role: "status", hidden: true })];
  let [devices, names] = [[], []];
  function draw() {
    const cards = [...Map.groupBy(devices, (device) => `${device.node} ${device.id}`).values()].map((own) => deviceCard(own, new Map(names), notice.hidden));
    refill(region, JSON.stringify([devices, names, notice.hidden]), cards.length ? cards : empty("No devices", "No node has a framework installed beside batchfit."));
  }
  async function load() {
    const open = (status) => api(`/jobs${query({ status, brief: true, sort: "created", limit: 200 })}`, { signal });
    const [found, ...jobs] = await Promise.all([api("/devices", { signal }), open("running"), open("queued")]);
    [devices, names] = [found.items, jobs.flatMap(({ items }) => items.map((job) => [job.id, titleOf(job.spec)]))];
    notice.hidden = true;
  }
  await load();
  draw();
  show("Devices", heading("Devices", "Each measures one job at a time."), notice, region);
  repeat(signal, 3, () => load().catch((error) => (fill(notice, error.message).hidden = false)).then(draw));
}
