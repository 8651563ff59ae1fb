/** Runs a loader under leases, for its reader or in the background, and ends every token. */

import { AsyncLocalStorage, AsyncResource } from "node:async_hooks";
import { ignore, waitAtMost } from "./async.js";
import { Load } from "./context.js";
import { endAll, fill, giveUp, keepRenewing, type Lease, release, REPLY_MS } from "./leases.js";
import { isShort, type Request, type Rows } from "./request.js";
import { valueAnswer } from "./server.js";

// A reader that has its value waits this long for the fill, so that its next read is a hit.
const FILL_WAIT_MS = 1000;

// Marks the async context in which `runRefresh` was given a refresh.
const offered = new AsyncLocalStorage<object>();

/** Loads inside the read. A key that has an old value keeps it if the database fails. */
export async function loadNow(request: Request, leases: readonly Lease[]): Promise<void> {
  const { core, call, found, outer } = request;
  const load = new Load({
    owner: core,
    keys: leases.map(({ key }) => key),
    parent: request.parent,
    token: leases[0]?.token,
    hasSlot: outer?.fields.hasSlot ?? false,
    signal: call.cancelled,
    viewBegan: request.viewBegan,
  });
  if (leases.some(({ key }) => found.has(key))) core.stats.refreshes++;
  const loaded = request.load(load);
  const ended = finish(request, load, leases, loaded, keepRenewing(core, leases));
  outer?.lendPlace(ended);

  const fail = (keys: readonly string[], error: unknown) => {
    if (load.passes) for (const key of keys) found.delete(key);
    if (!keys.every((key) => found.has(key))) request.fail(error);
    else if (!call.cancelled.aborted) core.report(error);
  };
  try {
    for (const [key, row] of await loaded) {
      if (row instanceof Error) fail([key], row);
      else found.set(key, { ...row, outcome: "loads", short: false });
    }
  } catch (error) {
    fail(load.fields.keys, error);
  }

  core.background.add(ended, REPLY_MS);
  const loadedKeys = load.fields.keys.filter((key) => found.get(key)?.outcome === "loads");
  const { parent } = request;
  const verdict = parent && ended.then((lasting) => anyIsShort(request, loadedKeys, lasting));
  if (verdict) parent.expectVerdict(verdict);
  await waitAtMost(Math.min(FILL_WAIT_MS, call.leftMs / 2), verdict ?? ended);
}

/** It asks the server, since the policy or a HOLD may have given a value less than a second. */
async function anyIsShort(request: Request, keys: string[], lasting: Set<string>) {
  if (keys.some((key) => !lasting.has(key))) return true;
  const reads = keys.map((key) => request.core.server.read(key, request.args(key), false));
  return (await Promise.all(reads)).some(isShort);
}

/** Loads in the reader's async context, without its deadline or its signal. */
export function refreshLater(request: Request, leases: readonly Lease[]): void {
  const { core } = request;
  const { maxRefreshes, maxLoadMs, runRefresh } = core.settings;
  if (core.refreshing >= maxRefreshes) return void release(core, leases);
  core.refreshing++;
  core.stats.refreshes++;

  const stopRenewing = keepRenewing(core, leases);
  let started = false;
  let markDone = ignore;
  const marked = new Promise<void>((resolve) => (markDone = resolve));
  const done = waitAtMost(maxLoadMs, marked, { keepsProcessAlive: false });
  core.background.add(
    done.then(() => {
      core.refreshing--;
      if (started) return;
      // The executor threw, or has dropped it.
      started = true;
      stopRenewing();
      return release(core, leases);
    }),
    maxLoadMs + REPLY_MS,
  );

  const refresh = async () => {
    if (started) return;
    started = true;
    const load = new Load({
      owner: core,
      keys: leases.map(({ key }) => key),
      token: leases[0]?.token,
      hasSlot: false,
      signal: new AbortController().signal,
      viewBegan: request.viewBegan,
    });
    const loaded = request.callLoader(load);
    const ended = finish(request, load, leases, loaded, stopRenewing);
    try {
      for (const row of (await loaded).values()) if (row instanceof Error) core.report(row);
    } catch (error) {
      core.report(error);
    }
    await waitAtMost(REPLY_MS, ended);
    markDone();
  };
  const inReadersContext = AsyncResource.bind(refresh);
  // What a wrapper adds to the reader's context is kept. A queue may have lost that context.
  const task = () => (offered.getStore() === refresh ? refresh() : inReadersContext());
  new Promise((resolve) => resolve(offered.run(refresh, runRefresh, task))).catch(
    (error: unknown) => {
      core.report(error);
      if (!started) markDone();
    },
  );
}

/** Ends the tokens as the loader's result says, and gives the keys that were stored and not short. */
async function finish(
  request: Request,
  load: Load,
  leases: readonly Lease[],
  loaded: Promise<Rows>,
  stopRenewing: () => void,
): Promise<Set<string>> {
  const { core } = request;
  const rows = await loaded.catch(() => undefined);
  const failure = load.fields.signal.aborted ? "CG.RELEASE" : "CG.FAIL";
  await waitAtMost(core.settings.maxLoadMs, load.placeReturned());
  const short = await load.isShort(REPLY_MS);
  stopRenewing();

  const lasting = new Set<string>();
  await endAll(leases, async (lease) => {
    if (load.passes) {
      await giveUp(core, "CG.PASS", lease);
      return core.waiting.share(lease.key);
    }
    const row = rows?.get(lease.key);
    if (!row || row instanceof Error) return giveUp(core, failure, lease);
    const filled = fill(core, lease, { ...row, ttlMs: request.options.ttlMs, short });
    await waitAtMost(FILL_WAIT_MS, filled);
    const reply = { answer: valueAnswer(row.bytes, row.tags), asked: lease.asked };
    // Only the server knows whether an old view has missed a write.
    core.waiting.share(lease.key, request.viewBegan === undefined ? reply : undefined);
    if ((await filled) && !short) lasting.add(lease.key);
  });
  return lasting;
}
