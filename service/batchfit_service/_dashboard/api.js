// Requests to the service.
export const SECRET = "batchfit.secret";

/** `problem` is the service's RFC 9457 body, where it sent one. */
export class RequestError extends Error {
  constructor(message, problem = {}) {
    super(message);
    this.problem = problem;
  }
}

export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().filter(Boolean).map((item) => [name, item]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

export async function request(path, { method = "GET", body, type = "application/json", signal } = {}) {
  const headers = method === "GET" ? {} : { "Content-Type": type, "X-Batchfit-Secret": localStorage.getItem(SECRET) ?? "" };
  let response;
  try {
    response = await fetch(path, { method, body, headers, signal });
  } catch (error) {
    throw error.name === "AbortError" ? error : new RequestError("The service does not answer. Is batchfit serve running?");
  }
  if (response.status === 401) location.reload();
  const isJson = response.headers.get("content-type")?.includes("json") && response.status !== 204;
  const content = await (isJson ? response.json() : response.text());
  if (!response.ok) throw new RequestError(content.detail ?? `The service answered ${response.status}.`, isJson ? content : {});
  return content;
}

export const api = (path, options) => request(`/api/v1${path}`, options);
export const jobPath = (id) => `/jobs/${encodeURIComponent(id)}`;

export async function submit(body, type) {
  const job = await api("/jobs", { method: "POST", body: typeof body === "string" ? body : JSON.stringify(body), type });
  location.hash = `#${jobPath(job.id)}`;
}
