// Requests to the service.
import { forget, keep, mayHoldSecrets, recall } from "./keeping.js";

export const SECRET = "batchfit.secret";
const UNANSWERED = "batchfit.unanswered";
const RECONNECT_MS = 2000;
let isWatching = false;

/** `problem` is the service's RFC 9457 body, where it sent one. */
export class RequestError extends Error {
  constructor(message, status, problem = {}) {
    super(message);
    this.problem = problem;
    this.isOutage = [0, 502, 503, 504].includes(status);
    this.canRetry = this.isOutage || status >= 429;
  }
}

export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().filter(Boolean).map((item) => [name, item]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/** Runs `action` once the outage that caused `error` is over, so that no page goes on telling of it. */
export function whenBack(error, action, signal) {
  if (!error.isOutage) return;
  addEventListener("serviceback", action, { once: true, signal });
  if (!isWatching) watch();
}

async function watch() {
  isWatching = true;
  do await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  while (!(await fetch("/healthz").then(({ ok }) => ok, () => false)));
  isWatching = false;
  dispatchEvent(new Event("serviceback"));
}

/** A counted list comes with its `total`. */
export async function request(path, { method = "GET", body, type = "application/json", key, signal } = {}) {
  const headers = method === "GET" ? {} : { "Content-Type": type, "X-Batchfit-Secret": localStorage.getItem(SECRET) ?? "" };
  if (key) headers["Idempotency-Key"] = key;
  let response, content, isJson;
  try {
    response = await fetch(path, { method, body, headers, signal });
    isJson = response.headers.get("content-type")?.includes("json") && response.status !== 204;
    content = await (isJson ? response.json() : response.text());
  } catch (error) {
    throw error.name === "AbortError" ? error : new RequestError("The service does not answer. Is batchfit serve running?", 0);
  }
  if (response.status === 401) location.reload();
  if (!response.ok) throw new RequestError(content.detail ?? `The service answered ${response.status}.`, response.status, isJson ? content : {});
  if (response.headers.has("x-total-count")) content.total = Number(response.headers.get("x-total-count"));
  return content;
}

export const api = (path, options) => request(`/api/v1${path}`, options);
export const jobPath = (id) => `/jobs/${encodeURIComponent(id)}`;

/** Where to submit a descriptor that was made from this job's, whose secrets are masked in it. */
export const rerunPath = (id) => `/jobs${query({ secrets_from: id })}`;

/** Starts a job from `body`, a text, and opens its page. A request that got no answer keeps its key, so sending it again makes no second job. */
export async function submit(body, { type, path = "/jobs" } = {}) {
  const earlier = recall(sessionStorage, UNANSWERED);
  // randomUUID is missing on plain HTTP from another machine.
  const key = earlier?.path === path && earlier.body === body ? earlier.key : crypto.getRandomValues(new Uint32Array(4)).join("-");
  keep(sessionStorage, UNANSWERED, { path, body, key }, !mayHoldSecrets(body) && { path, body, key });
  const job = await api(path, { method: "POST", body, type, key });
  forget(sessionStorage, UNANSWERED);
  location.hash = `#${jobPath(job.id)}`;
}
