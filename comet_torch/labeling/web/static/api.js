// JSON requests to the server. routes.py has the endpoints.

import { setState } from "./state.js";

const FORBIDDEN = 403; // Another server has taken the port, and has another secret.

/** An error response. `serverState` is the state to continue from, if that has changed. */
class RequestError extends Error {
  constructor({ error, ...serverState }) {
    super(error);
    this.serverState = serverState;
  }
}

async function sendRequest(url, options) {
  const response = await fetch(url, options).catch(() => null);
  const isStopped = !response || response.status === FORBIDDEN;
  setState({ isStopped });
  if (isStopped) throw new RequestError({ error: "The command does not answer." });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new RequestError(body ?? { error: `The command answered: ${response.statusText}.` });
}

export function getJson(path, parameters = {}) {
  return sendRequest(`${path}?${new URLSearchParams(parameters)}`);
}

export function postJson(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return sendRequest(path, { method: "POST", headers, body: JSON.stringify(body) });
}
