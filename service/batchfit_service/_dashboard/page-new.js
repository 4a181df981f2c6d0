// The forms that start a job.
import { api, jobPath, request, rerunPath, submit, whenBack } from "./api.js";
import { fill, h } from "./dom.js";
import { chip, field, FieldError, formOf, group, select } from "./form.js";
import { bytes } from "./format.js";
import { allJobs, empty, heading } from "./states.js";
import { argumentsOf, asJson, formatOf, sourceOf } from "./typed-text.js";

const MODELS = [
  "torchvision:resnet18", "torchvision:resnet50", "torchvision:vit_b_16", "timm:convnext_tiny", "timm:efficientnet_b0",
  "hf:google-bert/bert-base-uncased", "hf:distilbert/distilgpt2", "hf:sentence-transformers/all-MiniLM-L6-v2", "hf:openai/whisper-tiny",
  "keras:ResNet50", "keras:MobileNetV2",
];
const FRAMEWORKS = { torchvision: "torch", timm: "torch", hf: "torch", keras: "tensorflow" };
const OPTIONS = ["channels_last", "fused_optimizer", "threads", "checkpointing", "compile"];
const TAB = "batchfit.form";
const SAMPLE = "model: torchvision:resnet18\ndataset:\n  inputs: [3, 64, 64]\nlimits:\n  memory: 4GiB\n  time: 2m\n";

/** `--` before a script's arguments is the command line's, and no part of them. */
const READERS = { "model.source": sourceOf, "model.argv": (text) => text.replace(/^--\s+/, "") };

function descriptorOf(entries) {
  const spec = {};
  for (const [key, own] of Map.groupBy(entries, ([key]) => key)) {
    const values = own.map(([, value]) => value.trim()).filter(Boolean);
    const [section, name] = key.split(".");
    if (!values.length) continue;
    const one = READERS[key]?.(values[0]) ?? values[0];
    const value = ["args", "settings"].includes(name) ? argumentsOf(key, one) : ["device", "dtypes", "options"].includes(key) ? values : one;
    if (name) (spec[section] ??= {})[name] = value;
    else spec[section] = value;
  }
  return asJson(spec);
}

/** For each field that some kind of job adds or refuses, whether this job takes it. The service declares the kinds. */
function applying(elements) {
  const kinds = JSON.parse(document.documentElement.dataset.kinds);
  const valueOf = (key, text = elements[key]?.value?.trim() ?? "") => READERS[key]?.(text) ?? text;
  const matches = ([key, pattern]) => new RegExp(pattern, "i").test(valueOf(key));
  const own = kinds.filter(({ when }) => Object.entries(when).every(matches));
  const [added, refused] = [(some) => some.flatMap(({ adds }) => adds), (some) => some.flatMap(({ refuses }) => refuses)];
  const takes = (key) => (added(own).includes(key) || !added(kinds).includes(key)) && !refused(own).includes(key);
  const fields = [...added(kinds), ...refused(kinds)].filter((key) => elements[key]);
  return Object.fromEntries(fields.map((key) => [key, takes(key)]));
}

function guidedForm(signal) {
  const [deviceChips, dtypeChips] = [h("div.row", null, h("span.muted", null, "Looking for devices…")), h("div.row")];
  const section = (title, ...content) => h("section.card.stack", null, h("h2", null, title), content);
  const form = formOf("guided", { send: (entries) => submit(descriptorOf(entries)), applying },
    section("Model and data",
      field("model.source", "Model", {
        list: "models", required: true, placeholder: "Pick one, or type a source",
        hint: "Your script or notebook, such as train.py; or hf:NAME, timm:NAME, torchvision:NAME, keras:NAME or python:model.py:make_model.",
      }),
      h("datalist", { id: "models" }, MODELS.map((value) => h("option", { value }))),
      field("model.args", "The model's arguments", { placeholder: "width=128, num_classes=10" }),
      field("model.argv", "A script's arguments", {
        placeholder: "--data data/ --epochs 90",
        hint: "The batch size is found by itself, in a flag or in the project's files. To name the flag yourself, write --bs {batch_size}; likewise {dtype} and {learning_rate}.",
      }),
      field("model.launcher", "Its launcher, for several processes", { placeholder: "torchrun --nproc-per-node 2" }),
      field("model.settings", "Where the script keeps its settings", {
        placeholder: "batch_size=conf.yaml:fit.size",
        hint: "Only if batchfit finds several places and asks. Each is FILE:KEY, FILE:NAME or FILE:LINE; put commas between them.",
      }),
      field("dataset.source", "Real data", { placeholder: "python:data.py:make_loader", hint: "Or imagefolder:DIR or npz:FILE. Without it, the data is synthetic." }),
      h("div.fields", null,
        select("mode", "Mode", { train: "Training", infer: "Inference", generate: "Text generation" }),
        field("dataset.inputs", "Shape of a sample", { placeholder: "Its own, or 3x64x64" }),
        field("dataset.sequence_length", "Sequence length", { placeholder: "For text models", inputmode: "numeric" }),
        field("dataset.new_tokens", "New tokens", { placeholder: "Its own, or 128", inputmode: "numeric" }),
        field("dataset.args", "The data's arguments", { placeholder: 'split="train"' }),
        field("root", "Project folder", { placeholder: "Under --allow-code" }),
        field("interpreter", "Interpreter", { placeholder: "Such as .venv/bin/python" }),
        field("baseline.batch_size", "Your batch size today", { placeholder: "Your loader's", inputmode: "numeric" }),
        field("name", "Name", { placeholder: "Optional" }))),
    section("What to try",
      group("device", "Devices (none takes the best; several are compared)", deviceChips),
      group("dtypes", "Dtypes (none tries all that suit)", dtypeChips),
      group("options", "Options (each is kept only if it gains)",
        h("div.row", null, chip("options", "auto", false, "all that apply"), OPTIONS.map((name) => chip("options", name, false, name))))),
    section("Goal and limits", h("div.fields", null,
      select("objective", "Goal", { auto: "Automatic", training_time: "The same model, sooner", throughput: "Fastest", largest: "Largest that fits", energy: "Least energy", learning: "Learns soonest" }),
      field("baseline.learning_rate", "Your learning rate today", { placeholder: "Your optimizer's", inputmode: "decimal" }),
      field("baseline.accumulation_steps", "Your accumulation steps today", { placeholder: "1", inputmode: "numeric" }),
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
    if (error && listings.delete(framework)) whenBack(error, () => offer(true), signal);
    if (framework !== frameworkNow()) return;
    const byRequest = new Map(items.map((d) => [d.id.includes(":") ? d.name : d.id, d]));
    const picked = form.draft("device").map((request) => byRequest.get(request)).filter(Boolean);
    const [first, ...others] = picked.length ? picked : [...byRequest.values()].slice(0, 1);
    const dtypes = Object.entries(first?.dtypes ?? {}).filter(([dtype]) => others.every((other) => dtype in other.dtypes));
    if (withDevices) fill(deviceChips, [...byRequest].map(([request, d]) => chip("device", request, picked.includes(d), d.name, h("span.muted", null, bytes(d.total_memory_bytes)))));
    if (!byRequest.size) fill(deviceChips, h("span.muted", null, error?.message ?? "There is no device."));
    fill(dtypeChips, dtypes.flatMap(([dtype, support]) => (dtype.endsWith("16") ? [dtype, `${dtype}-true`] : [dtype])
      .map((name) => chip("dtypes", name, form.draft("dtypes").includes(name), name, support === "emulated" && h("span.muted", null, "emulated")))));
  }
  deviceChips.addEventListener("change", () => offer(false));
  form.elements["model.source"].addEventListener("input", () => offer(true));
  offer(true);
  return form;
}

function pastedForm(name, text, path) {
  function send([[key, typed]]) {
    if (!typed.trim()) throw new FieldError(key, "Paste a descriptor here, or fill in the form.");
    // The service takes a single line without its end for a file that curl has joined.
    return submit(`${typed}\n`, { type: `application/${formatOf(typed)}`, path });
  }
  return formOf(name, { send, initial: [["descriptor", text]] },
    h("section.card", null, field("descriptor", "Descriptor, in YAML, JSON or TOML", { rows: 16, placeholder: SAMPLE }, "textarea")));
}

/** `from` names a job whose descriptor is edited. */
export async function newJobPage({ show, params, signal }) {
  if (document.documentElement.dataset.role === "viewer") {
    return show("New job", heading("New job"), empty("You may only read", "To start a job, sign out and sign in with the full token.", allJobs()));
  }
  if (params.get("from")) {
    const { descriptor } = await request(`/views${jobPath(params.get("from"))}`, { signal });
    const title = heading("Edit and run again", "This starts a new job; the earlier one stays.");
    return show("New job", h("div.stack.form", null, title, pastedForm(params.get("from"), descriptor, rerunPath(params.get("from")))));
  }
  const forms = [guidedForm(signal), pastedForm("pasted", "")];
  const tabs = ["Fill in a form", "Paste a descriptor"].map((label, index) => h("button.quiet", { onclick: () => open(index) }, label));
  function open(chosen) {
    localStorage.setItem(TAB, chosen);
    forms.forEach((form, index) => tabs[index].setAttribute("aria-pressed", !(form.hidden = index !== chosen)));
  }
  open(Number(localStorage.getItem(TAB)));
  show("New job", h("div.stack.form", null, h("div.spread", null, heading("New job"), h("div.row", null, tabs)), forms));
}
