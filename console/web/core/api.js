// Calls of the HTTP API. Paths are relative to the page, so a proxy may serve both under a prefix.

const TICKET = "braidmq.ticket";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** The API's refusal of a call. The status is 0 if no answer came. */
class Refusal extends Error {
  /** @param {number} status @param {string} reason */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** Tells of `changed`, after each call that changes something, and of `expired` logins. */
export const news = new EventTarget();

/** What stands for this tab's login. */
export const ticket = {
  get: () => sessionStorage.getItem(TICKET),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TICKET, value),
  clear: () => sessionStorage.removeItem(TICKET),
};

/**
 * A path with names in it, each of which stays one segment: at`queues/${vhost}/${name}`.
 * @param {TemplateStringsArray} parts @param {(string | number)[]} names
 */
export function at(parts, ...names) {
  return String.raw(parts, ...names.map((name) => encodeURIComponent(name)));
}

/** @param {Query} query */
export function search(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/**
 * @param {string} method @param {string} path
 * @param {{ query?: Query, body?: unknown, login?: string }} [options]
 */
export async function call(method, path, { query = {}, body, login } = {}) {
  // A browser resolves such a segment, and the call would then reach some other thing.
  if (/\/\.\.?(\/|$)/.test(path)) throw new Refusal(400, "a browser cannot address the names . and ..");
  const held = ticket.get();
  const authorization = login ?? (held && `Ticket ${held}`);
  const headers = { "content-type": "application/json", "x-requested-with": "console", ...(authorization && { authorization }) };
  const response = await fetch(`api/${path}${search(query)}`, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Refusal(0, "the broker does not answer");
  });
  if (response.ok) return response;
  const fault = await response.json().catch(() => ({}));
  if (response.status === 401 && !login && held === ticket.get()) news.dispatchEvent(new Event("expired"));
  throw new Refusal(response.status, fault.reason ?? `the answer had the status ${response.status}`);
}

/** @param {string} path @param {Query} [query] @returns {Promise<any>} */
export async function get(path, query) {
  return (await call("GET", path, { query })).json();
}

/** @param {"PUT" | "POST" | "DELETE"} method @param {string} path @param {unknown} [body] @returns {Promise<any>} */
export async function change(method, path, body) {
  const text = await (await call(method, path, { body })).text();
  return text ? JSON.parse(text) : null;
}

/** Saves an answer as a file. @param {string} path @param {Query} query @param {string} name */
export async function download(path, query, name) {
  const href = URL.createObjectURL(await (await call("GET", path, { query })).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
