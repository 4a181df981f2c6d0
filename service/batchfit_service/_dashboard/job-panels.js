// What the dashboard adds under an ended job's answer.
import { api, jobPath, submit, whenBack } from "./api.js";
import { fill, h } from "./dom.js";
import { jobLink } from "./labels.js";
import { refusal, whileBusy } from "./states.js";

/** Goes on from the job's trials, as a new job. `time` is the suggested limit. */
export function continuePanel(id, time) {
  const input = h("input", { id: "time", value: time, autocomplete: "off", "aria-describedby": "time-error" });
  const [button, refused] = [h("button.primary", null, "Continue"), h("p.field-error", { id: "time-error", role: "alert" })];
  async function onsubmit(event) {
    event.preventDefault();
    refused.textContent = "";
    try {
      await whileBusy(button, () => submit(JSON.stringify({ time: input.value.trim() || undefined }), { path: `${jobPath(id)}/resume` }));
    } catch (error) {
      fill(refused, refusal(error));
    }
  }
  return h("form.card.stack.writes", { onsubmit },
    h("div.spread", null,
      h("p", null, "This search did not finish. It can go on from the trials below."),
      h("div.row", null, h("label", { for: "time" }, "More time"), input, button)),
    refused);
}

/** Says in `region` whether a lookup of the job's descriptor gets this answer, and if not, why. */
export async function showLookup(region, id, signal) {
  const panel = (...content) => fill(region, h("section.card.stack.lookup", { "aria-label": "Lookup" }, content));
  const reason = ({ message, job_id: other }) =>
    h("li", null, message, other && other !== id && [" ", jobLink(other, "See that job")]);
  try {
    const { served, reasons } = await api(`${jobPath(id)}/serving`, { signal });
    if (served) return panel(h("p", null, "A lookup of this descriptor gets this answer, without tuning again."));
    return panel(h("p", null, "A lookup of this descriptor will not get this answer:"), h("ul", null, reasons.map(reason)));
  } catch (error) {
    whenBack(error, () => showLookup(region, id, signal), signal);
    return panel(h("p.muted", null, `Whether a lookup gets this answer could not be checked: ${error.message}`));
  }
}
