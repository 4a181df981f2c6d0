// Short labels for the lists of jobs and results.
import { jobPath } from "./api.js";
import { fill, h, statusBadge } from "./dom.js";
import { duration, figure } from "./format.js";

export const times = (ratio) => (ratio == null ? null : `${ratio.toFixed(2)}x`);
// A Mac's CPU and GPU have one name.
export const placeOf = (best) => best.device_name + (["mps", "metal"].includes(best.device) ? " (GPU)" : "") + (best.runtime === "native" ? "" : ` with ${best.runtime}`);
export const jobLink = (id, title) => h("a", { href: `#${jobPath(id)}` }, title);

/** Those that need no mention give false. */
export const namedObjective = (objective) => !["auto", "throughput"].includes(objective) && objective?.replace("_", " ");

/** A second line in a cell. */
export const subtext = (text) => text && h("div.small.muted.wraps", null, text);

export const isGeneration = (best) => best.first_token_ms != null;
const isInconclusive = (best) => best.verdict === "inconclusive";

/** An inconclusive result names no setting and claims no gain. Any other doubt stands beside it. */
export function setting(best) {
  if (isInconclusive(best)) return statusBadge("inconclusive");
  const options = Object.entries(best.options ?? {}).map(([name, value]) => (value === true ? name : `${name}=${value}`));
  if (best.ranks?.length > 1) options.unshift(`on each of ${best.ranks.length} ranks`);
  if (best.accumulation_steps > 1) options.push(`${best.accumulation_steps} accumulation steps`);
  if (best.learning_rate) options.push(`learning rate ${Number(best.learning_rate.toPrecision(6))}`);
  const doubts = [!best.confirmed && "unconfirmed", !best.quiet && "busy device"].filter(Boolean);
  return [
    best.verdict === "keep" && h("span.muted", null, "keep "), `${best.batch_size} · ${best.dtype}`,
    options.length > 0 && subtext(options.join(", ")),
    doubts.map((doubt) => h("div", null, h("span.badge.warn", null, doubt))),
  ];
}

/** A race's gain is in time to a loss, and a training's in the time of its whole run. */
export function gain(best) {
  if (isInconclusive(best)) return null;
  const [before, after] = [best.baseline?.run_seconds, best.run_seconds];
  if (before && after && !best.learning) {
    return best.verdict === "keep" ? subtext(`a run takes ${duration(before)}`) : [after < before && times(before / after), subtext(`${duration(before)} to ${duration(after)}`)];
  }
  if (!best.learning) return times(best.end_to_end_speedup ?? best.speedup);
  return best.learning.speedup ? [times(best.learning.speedup), subtext("sooner")] : null;
}

export function timeToLoss(best) {
  const { target_loss: loss, seconds_to_target: seconds } = best.learning;
  if (isInconclusive(best) || loss == null || seconds == null) return null;
  return [`${figure(seconds)} s`, subtext(`to loss ${figure(loss)}`)];
}

export const tokenTimes = (best) => (
  isGeneration(best) ? [`${figure(best.first_token_ms)} ms`, best.per_token_ms != null && subtext(`then ${figure(best.per_token_ms)} ms a token`)] : null);

/** With the user's loader as it is, and with the advised one where that differs. */
function fedRates({ step, loader }) {
  const [given, advised] = [step?.end_to_end_samples_per_second, loader?.samples_per_second];
  if (given && advised && given !== advised) return [`${figure(given)} end to end`, `${figure(advised)} with ${loader.workers} workers`];
  return given || advised ? [`${figure(given || advised)} end to end`] : [];
}

/** The model's own rate, as charts draw it, and the loader's where that was measured. */
export const rates = (best) => [
  figure(best.samples_per_second),
  fedRates(best).map((text) => h("div.small.muted", null, text)),
  isGeneration(best) && best.tokens_per_second > 0 && h("div.small.muted", null, `${figure(best.tokens_per_second)} tokens/s`),
  best.estimated && h("div", null, h("span.badge.warn", null, "estimated")),
];

/** `cost` is of a million samples. Generated text is priced by its tokens. */
export const costs = (best, cost) => [
  figure(cost),
  isGeneration(best) && best.tokens_per_second > 0 && subtext(`${figure((cost * best.samples_per_second) / best.tokens_per_second)} per million tokens`),
];

function ago(moment) {
  const minutes = (Date.now() - new Date(moment)) / 60_000;
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${Math.floor(minutes)} min ago`;
  if (minutes < 1440) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(moment).toLocaleDateString(undefined, { dateStyle: "medium" });
}

export const when = (moment) => h("time.muted", { datetime: moment, title: new Date(moment).toLocaleString() }, ago(moment));
export const advanceTimes = () => document.querySelectorAll("time").forEach((time) => fill(time, ago(time.dateTime)));
