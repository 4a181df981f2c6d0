// The forms that start a job.
import { api, submit } from "./api.js";
import { fill, h } from "./dom.js";
import { bytes } from "./format.js";
import { heading } from "./states.js";

const MODELS = [
  "torchvision:resnet18", "torchvision:resnet50", "torchvision:vit_b_16", "timm:convnext_tiny", "timm:efficientnet_b0",
  "hf:google-bert/bert-base-uncased", "hf:distilbert/distilgpt2", "hf:sentence-transformers/all-MiniLM-L6-v2", "hf:openai/whisper-tiny",
  "keras:ResNet50", "keras:MobileNetV2",
];
const FRAMEWORKS = { torchvision: "torch", timm: "torch", hf: "torch", keras: "tensorflow" };
const SAMPLE = "model: torchvision:resnet18\ndataset:\n  inputs: [3, 64, 64]\nlimits:\n  memory: 4GiB\n  time: 2m\n";

/** Each control's `name` is its descriptor key, which is how an error finds its field. */
function field(key, label, attributes, tag = "input", ...children) {
  const control = h(tag, { id: key, name: key, "aria-describedby": `${key}-error`, autocomplete: "off", spellcheck: "false", ...attributes }, children);
  return h("div.field", { "data-key": key }, h("label", { for: key }, label), control, h("p.field-error", { id: `${key}-error` }));
}

const select = (key, label, options) => field(key, label, {}, "select", Object.entries(options).map(([value, text]) => h("option", { value }, text)));
const chip = (name, value, checked, ...text) => h("label.chip", null, h("input", { type: "checkbox", name, value, checked }), text);
const group = (key, legend, chips) => h("fieldset.field", { "data-key": key }, h("legend", null, legend), chips, h("p.field-error"));

function descriptorOf(form) {
  const [data, spec] = [new FormData(form), {}];
  for (const key of new Set(data.keys())) {
    const values = data.getAll(key).map((value) => value.trim()).filter(Boolean);
    const [section, name] = key.split(".");
    const value = ["device", "dtypes"].includes(key) ? values : values[0];
    if (!values.length) continue;
    if (name) (spec[section] ??= {})[name] = value;
    else spec[section] = value;
  }
  return spec;
}

function showErrors(form, error) {
  const fields = [...form.querySelectorAll("[data-key]")];
  const problems = error.problem?.errors?.length ? error.problem.errors : [{ key: "", message: error.message }];
  for (const { key, message } of problems) {
    const isAbout = ({ dataset }) => key && (`${key}.`.startsWith(`${dataset.key}.`) || dataset.key.startsWith(`${key}.`));
    const own = fields.find(isAbout);
    const place = own ?? fields.find(({ dataset }) => dataset.key === "descriptor");
    (place?.querySelector(".field-error") ?? form.querySelector("[role=alert]")).append(`${own || !key ? "" : `${key}: `}${message}\n`);
    place?.querySelector("input, select, textarea")?.setAttribute("aria-invalid", "true");
  }
  form.querySelector("[aria-invalid]")?.focus();
}

function formOf(send, ...content) {
  const button = h("button.primary", null, "Start tuning");
  const form = h("form.stack", { novalidate: true, onsubmit }, content, h("p.field-error", { role: "alert" }), h("div", null, button));
  async function onsubmit(event) {
    event.preventDefault();
    form.querySelectorAll(".field-error").forEach((place) => fill(place));
    form.querySelectorAll("[aria-invalid]").forEach((control) => control.removeAttribute("aria-invalid"));
    button.disabled = true;
    await send(form).catch((error) => showErrors(form, error));
    button.disabled = false;
  }
  return form;
}

/** A disabled control is not sent. */
function showGeneration({ elements }) {
  for (const key of ["dataset.new_tokens", "limits.first_token_ms", "limits.per_token_ms"]) {
    elements[key].parentElement.hidden = elements[key].disabled = elements.mode.value !== "generate";
  }
}

function guidedForm(signal) {
  const [deviceChips, dtypeChips] = [h("div.row", null, h("span.muted", null, "Looking for devices…")), h("div.row")];
  const section = (title, ...content) => h("section.card.stack", null, h("h2", null, title), content);
  const form = formOf(() => submit(descriptorOf(form)),
    section("Model and data",
      field("model.source", "Model", { list: "models", required: true, placeholder: "Pick one, or type hf:NAME, timm:NAME, script:train.py…" }),
      h("datalist", { id: "models" }, MODELS.map((value) => h("option", { value }))),
      field("model.argv", "A script's arguments", { placeholder: "As in a shell: --data data/ --epochs 90" }),
      h("div.fields", null,
        select("mode", "Mode", { train: "Training", infer: "Inference", generate: "Text generation" }),
        field("dataset.inputs", "Shape of a sample", { placeholder: "The model's own, or 3x64x64" }),
        field("dataset.sequence_length", "Sequence length", { placeholder: "For text models", inputmode: "numeric" }),
        field("dataset.new_tokens", "New tokens", { placeholder: "The model's own, or 128", inputmode: "numeric" }),
        field("dataset.source", "Real data", { placeholder: "imagefolder:DIR, npz:FILE" }),
        field("baseline.batch_size", "Your batch size today", { placeholder: "Your loader's, if it has one", inputmode: "numeric" }),
        field("name", "Name", { placeholder: "Optional" }))),
    section("Where to measure",
      group("device", "Devices (none takes the best; several are compared)", deviceChips),
      group("dtypes", "Dtypes (none tries all that suit)", dtypeChips)),
    section("Goal and limits", h("div.fields", null,
      select("objective", "Goal", { throughput: "Fastest", largest: "Largest that fits", energy: "Least energy" }),
      field("limits.memory", "Memory", { placeholder: "What is free, or 8GiB" }),
      field("limits.time", "Time", { placeholder: "10m" }),
      field("limits.max_batch_size", "Largest batch size", { placeholder: "65536", inputmode: "numeric" }),
      field("limits.effective_batch_size", "Effective batch size", { placeholder: "Kept by accumulation", inputmode: "numeric" }),
      field("limits.latency_ms", "p95 latency, ms", { placeholder: "No limit", inputmode: "decimal" }),
      field("limits.first_token_ms", "First token, ms", { placeholder: "No limit", inputmode: "decimal" }),
      field("limits.per_token_ms", "Each later token, ms", { placeholder: "No limit", inputmode: "decimal" }),
      field("price_per_hour", "Price per hour", { placeholder: "For costs", inputmode: "decimal" }))));
  const listings = new Map();

  /** Only what the model's framework has, and only dtypes that every chosen device runs. */
  async function offer(withDevices) {
    const frameworkNow = () => FRAMEWORKS[form.elements["model.source"].value.split(":")[0]] ?? "auto";
    const framework = frameworkNow();
    if (!listings.has(framework)) listings.set(framework, api(`/devices?framework=${framework}`, { signal }).catch((error) => ({ items: [], error })));
    const { items, error } = await listings.get(framework);
    if (framework !== frameworkNow()) return;
    const data = new FormData(form);
    const byRequest = new Map(items.map((d) => [d.id.includes(":") ? d.name : d.id, d]));
    const picked = data.getAll("device").map((request) => byRequest.get(request)).filter(Boolean);
    const [first, ...others] = picked.length ? picked : [...byRequest.values()].slice(0, 1);
    const dtypes = Object.entries(first?.dtypes ?? {}).filter(([dtype]) => others.every((other) => dtype in other.dtypes));
    if (withDevices) fill(deviceChips, [...byRequest].map(([request, d]) => chip("device", request, picked.includes(d), d.name, h("span.muted", null, bytes(d.total_memory_bytes)))));
    if (!byRequest.size) fill(deviceChips, h("span.muted", null, error?.message ?? "There is no device."));
    fill(dtypeChips, dtypes.flatMap(([dtype, support]) => (dtype.endsWith("16") ? [dtype, `${dtype}-true`] : [dtype])
      .map((name) => chip("dtypes", name, data.getAll("dtypes").includes(name), name, support === "emulated" && h("span.muted", null, "emulated")))));
  }
  deviceChips.addEventListener("change", () => offer(false));
  form.elements["model.source"].addEventListener("input", () => offer(true));
  offer(true);
  form.elements.mode.addEventListener("change", () => showGeneration(form));
  showGeneration(form);
  return form;
}

export function newJobPage({ show, signal }) {
  const isToml = (text) => /^\s*(\[[\w.]+\]\s*$|\w+\s*=)/m.test(text) && !/^model\s*:/m.test(text);
  const pasted = formOf(({ elements }) => submit(elements.descriptor.value, `application/${isToml(elements.descriptor.value) ? "toml" : "yaml"}`),
    h("section.card", null, field("descriptor", "Descriptor, in YAML, JSON or TOML", { rows: 16, placeholder: SAMPLE }, "textarea")));
  const forms = [guidedForm(signal), pasted];
  const tabs = ["Fill in a form", "Paste a descriptor"].map((label, index) => h("button.quiet", { onclick: () => open(index) }, label));
  function open(chosen) {
    forms.forEach((form, index) => tabs[index].setAttribute("aria-pressed", !(form.hidden = index !== chosen)));
  }
  open(0);
  show("New job", h("div.stack.form", null, h("div.spread", null, heading("New job"), h("div.row", null, tabs)), forms));
}
