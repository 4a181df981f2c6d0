// The lists of jobs and of recommendations.
import { api, query, request, submit } from "./api.js";
import { h, statusBadge } from "./dom.js";
import { bytes, figure, titleOf } from "./format.js";
import { costs, gain, jobLink, namedObjective, placeOf, rates, setting, subtext, when } from "./labels.js";
import { listPage } from "./list.js";
import { actionButton, empty } from "./states.js";

const EXAMPLES = {
  torch: { name: "Example: ResNet-18 on 64 px images", model: { source: "torchvision:resnet18", args: { num_classes: 10 } }, dataset: { inputs: "3x64x64" } },
  tensorflow: { name: "Example: MobileNet on 64 px images", model: { source: "keras:MobileNet", args: { image_size: 64 } }, mode: "infer" },
};
const MODES = ["mode", "Any mode", ["train", "infer", "generate"]];
const STATUSES = ["status", "Any status", ["queued", "running", "succeeded", "failed", "cancelled"]];
const KINDS = ["device", "Any device", ["cpu", "cuda", "rocm", "mps", "metal", "xpu"]];

const keyOf = (best) => [best.job_id, best.device, best.device_name].join(" ");
const modelColumn = (modelOf) => ({ title: "Model", by: "model", kind: "folds.breaks", cell: modelOf });
const modeOf = (mode, objective) => [mode, subtext(namedObjective(objective))];
const costOf = (best) => (
  best.cost_per_million_samples == null ? null : [costs(best, best.cost_per_million_samples), best.price_per_hour != null && subtext(`at ${figure(best.price_per_hour)} an hour`)]);
const created = { title: "Created", by: "created", cell: (row) => when(row.created_at) };

export function jobsPage(context) {
  const ofAnswer = (show) => (job) => job.recommendation && show(job.recommendation);
  return listPage(context, {
    title: "Jobs",
    path: "/jobs",
    fixed: { brief: "true" },
    filters: [STATUSES, MODES],
    idOf: (job) => job.id,
    keyOf: (job) => job.id,
    nameOf: (job) => titleOf(job.spec),
    whenEmpty: firstVisit,
    columns: [
      { title: "Job", by: "name", kind: "wraps.title", cell: (job) => jobLink(job.id, titleOf(job.spec)) },
      modelColumn((job) => job.spec.model.source),
      { title: "Status", cell: (job) => statusBadge(job.status) },
      { title: "Mode", cell: (job) => modeOf(job.spec.mode, job.spec.objective) },
      { title: "Device", kind: "folds", cell: (job) => job.device },
      { title: "Answer", cell: ofAnswer(setting) },
      { title: "Samples/s", by: "samples_per_second", kind: "number", cell: ofAnswer(rates) },
      { title: "Memory", kind: "number", cell: ofAnswer((best) => bytes(best.peak_memory_bytes)) },
      { title: "Gain", kind: "number", cell: ofAnswer(gain) },
      created,
    ],
  });
}

export function recommendationsPage(context) {
  return listPage(context, {
    title: "Recommendations",
    path: "/recommendations",
    filters: [KINDS, MODES],
    idOf: (best) => best.job_id,
    keyOf,
    annotate: markServed,
    nameOf: (best) => best.name || best.model,
    whenEmpty: () => empty("No recommendations yet", "Each job that succeeds leaves one here for each of its devices.", h("a.button.primary.writes", { href: "#/new" }, "New job")),
    columns: [
      { title: "Job", by: "name", kind: "wraps.title", cell: (best) => jobLink(best.job_id, best.name || best.model) },
      modelColumn((best) => best.model),
      { title: "Mode", cell: (best) => modeOf(best.mode, best.learning && "learning") },
      { title: "Device", kind: "wraps", cell: (best) => [placeOf(best), subtext(best.host), h("div.small", null, h("a", { href: `#/compare${query({ workload: best.workload_id })}` }, "Compare devices"))] },
      { title: "Answer", cell: setting },
      { title: "Samples/s", by: "samples_per_second", kind: "number", cell: rates },
      { title: "Memory", kind: "number", cell: (best) => bytes(best.peak_memory_bytes) },
      { title: "Cost per million", kind: "number", cell: costOf },
      created,
    ],
  });
}

/** After the list is drawn, since the service has to look at each answer's files. Without a reply, nothing is marked. */
async function markServed(region, items, signal) {
  const rows = [...region.querySelectorAll("tbody tr")];
  const served = await request(`/views/served${query({ job: items.map((best) => best.job_id) })}`, { signal }).catch(() => []);
  const keys = served.map((parts) => parts.join(" "));
  for (const row of rows.filter(({ dataset }) => keys.includes(dataset.key))) {
    row.querySelector(".title").append(h("div", null, h("span.badge.good", { title: "A lookup of its descriptor gets this answer" }, "served")));
  }
}

function firstVisit() {
  const notice = h("div");
  async function runExample() {
    const [device] = (await api("/devices?framework=auto")).items;
    await submit(JSON.stringify({ ...(EXAMPLES[device.framework] ?? EXAMPLES.torch), limits: { time: "1m", max_batch_size: 1024 } }));
  }
  const text = "Describe a model, and batchfit measures it on this machine to find the batch size and dtype that run fastest. The example takes under a minute.";
  return [
    empty("Find your model's best batch size", text,
      actionButton("button.primary.writes", "Run the example", notice, runExample), h("a.button.writes", { href: "#/new" }, "Describe your own"),
      h("span.notice.reads", null, "You may only read. To start a job, sign in with the full token.")),
    notice,
  ];
}
