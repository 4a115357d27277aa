// The job queue for key presses and saves. Jobs run one at a time, in order.

import { setState, state } from "./state.js";

const jobs = [];

/** Add `job`. If it fails, later jobs are dropped: an undo among them would revert the wrong edit. */
export async function enqueue(job) {
  jobs.push(job);
  if (jobs.length > 1) return;
  setState({ isBusy: true, error: "" });
  try {
    for (; jobs.length; jobs.shift()) await jobs[0]();
  } catch (error) {
    const hasPendingShortcut = Boolean(state.pendingKeys?.run);
    const hasDroppedKeys = jobs.length > 1 || hasPendingShortcut;
    const suffix = hasDroppedKeys ? " The keys that you pressed after it were not used." : "";
    jobs.length = 0;
    if (hasPendingShortcut) setState({ pendingKeys: null });
    setState({ error: error.message + suffix, notice: "" });
  }
  setState({ isBusy: false });
}

/** Run `job` synchronously if the queue is empty, and otherwise add it to the queue. */
export function runOrEnqueue(job) {
  if (state.isBusy) enqueue(job);
  else job();
}
