// Each device, with its running job and queue.
import { api, jobPath } from "./api.js";
import { factList, h } from "./dom.js";
import { bytes } from "./format.js";
import { empty, heading, refill, repeat } from "./states.js";

const SHOWN_OF_QUEUE = 5;
const jobLink = (id) => h("a", { href: `#${jobPath(id)}` }, id.slice(0, 8));

/** `entries` are one device as each framework sees it. */
function deviceCard(entries) {
  const [device] = entries;
  const queue = [...new Set(entries.flatMap((entry) => entry.queued_jobs))];
  const { total_memory_bytes: total, free_memory_bytes: free } = device;
  const dtypes = Object.entries(device.dtypes).map(([dtype, support]) => (support === "emulated" ? `${dtype} (emulated)` : dtype));
  return h("section.card.stack", null,
    h("div.spread", null,
      h("div", null, h("h2", null, device.name), h("p.small.muted", null, `${device.id} on ${device.node}`)),
      h(device.running_job ? "span.badge.live" : "span.badge", null, device.running_job ? "measuring" : "idle")),
    total && free != null && h("div.bar", { "aria-hidden": "true" }, h("span", { style: { width: `${100 * (1 - free / total)}%`, background: "var(--series-0)" } })),
    factList([
      ["Memory", total ? (free == null ? bytes(total) : `${bytes(free)} free of ${bytes(total)}`) : "unknown"],
      ["Frameworks", entries.map((entry) => `${entry.framework} ${entry.framework_version}`).join(", ")],
      ["Driver", device.driver],
      ["Dtypes", dtypes.join(", ")],
      ["Running", device.running_job ? jobLink(device.running_job) : "nothing"],
      [`Queue (${queue.length})`, queue.length ? [queue.slice(0, SHOWN_OF_QUEUE).map((id) => [jobLink(id), " "]), queue.length > SHOWN_OF_QUEUE && "…"] : "empty"],
    ]));
}

export async function devicesPage({ show, signal }) {
  const region = h("div.columns");
  async function load() {
    const { items } = await api("/devices", { signal });
    const cards = [...Map.groupBy(items, (device) => `${device.node} ${device.id}`).values()].map(deviceCard);
    refill(region, JSON.stringify(items), cards.length ? cards : empty("No devices", "No node has a framework installed beside batchfit."));
  }
  await load();
  show("Devices", heading("Devices", "Each measures one job at a time."), region);
  // The last list stays while the service is away.
  repeat(signal, 3, () => load().catch(() => {}));
}
