/** Loads under leases, for the reader or in the background, and ends every token. */

import { AsyncLocalStorage, AsyncResource } from "node:async_hooks";
import { ignore, REPLY_MS, waitAtMost } from "./async.js";
import type { Load } from "./context.js";
import type { Core } from "./core.js";
import { callLoader, type LoadedRow, newLoad, type Result, toEvent } from "./loader.js";
import { wholeMs } from "./options.js";
import { ageArguments, type Lease, tagArguments, toFilled } from "./protocol.js";
import { type Event, isShort, SHORT_MS } from "./read.js";
import type { Reader } from "./reader.js";

// A reader that has its value waits this long for the fill, so that its next read is a hit.
const FILL_WAIT_MS = 1000;

// Marks the async context in which `runRefresh` was given a refresh.
const offered = new AsyncLocalStorage<object>();

/** Loads inside the read, whose timeout does not count that time. */
export async function loadNow(reader: Reader, leases: readonly Lease[]): Promise<Event[]> {
  const { core, call, outer, parent } = reader;
  const keys = leases.map(({ key }) => key);
  const load = newLoad(reader, keys, {
    token: leases[0]?.detail,
    hasPlace: leases[0]?.placed || outer?.fields.hasPlace,
    hasSlot: outer?.fields.hasSlot,
  });
  if (leases.some(({ status }) => status === "refresh")) core.stats.refreshes++;
  const age = ageArguments(reader.viewBegan, performance.now());
  const loaded = call.untimed(() => callLoader(reader, load));
  // An outer load must know which values last. The policy or a HOLD may cut one short.
  const lasting = new Set<string>();
  const noteIfLasting = async (key: string) => {
    const event = await core.look(key, reader.args(key), call, true);
    if ("freshMs" in event && !isShort(event)) lasting.add(key);
  };
  const ended = loaded.then((results) =>
    endTokens(reader, load, leases, results, age, parent && noteIfLasting),
  );
  outer?.borrowers.push(ended);
  const results = await loaded;
  core.background.add(ended);
  call.throwIfCancelled();
  await waitAtMost(Math.min(FILL_WAIT_MS, call.leftMs / 2), ended);
  return results.map((result) => toEvent(load, result, "load", !lasting.has(result.key)));
}

/** Loads in the reader's async context, without its deadline or its signal. */
export function refreshLater(reader: Reader, leases: readonly Lease[]): void {
  const { core } = reader;
  const { maxRefreshes, maxLoadMs, runRefresh } = core.settings;
  if (core.refreshing >= maxRefreshes) return void release(core, leases);
  core.refreshing++;
  core.stats.refreshes++;

  const age = ageArguments(reader.viewBegan, performance.now());
  let isClaimed = false;
  let markDone = ignore;
  const marked = new Promise<void>((resolve) => (markDone = resolve));
  const done = waitAtMost(maxLoadMs, marked, { ref: false }).then(() => {
    core.refreshing--;
    if (isClaimed) return;
    // The executor threw, or has dropped it.
    isClaimed = true;
    return release(core, leases);
  });
  core.background.add(done, maxLoadMs + REPLY_MS);

  const refresh = async () => {
    if (isClaimed) return;
    isClaimed = true;
    const keys = leases.map(({ key }) => key);
    const { detail: token, placed: hasPlace } = leases[0] ?? {};
    const load = newLoad(reader, keys, { token, hasPlace, parent: undefined, signals: [] });
    const results = await callLoader(reader, load);
    const errors = results.flatMap((result) => ("error" in result ? [result.error] : []));
    for (const error of new Set(errors)) core.report(error);
    await waitAtMost(REPLY_MS, endTokens(reader, load, leases, results, age));
    markDone();
  };
  const inReadersContext = AsyncResource.bind(refresh);
  // What a wrapper adds to the reader's context is kept. A queue may have lost that context.
  const task = () => (offered.getStore() === refresh ? refresh() : inReadersContext());
  new Promise((resolve) => resolve(offered.run(refresh, runRefresh, task))).catch(
    (error: unknown) => {
      core.report(error);
      if (!isClaimed) markDone();
    },
  );
}

/** Hands tokens back unused. It never rejects, and waits only a moment for a silent server. */
export async function release(core: Core, leases: readonly Lease[]): Promise<void> {
  const released = Promise.all(leases.map((lease) => giveUp(core, "CG.RELEASE", lease)));
  core.background.add(released);
  await waitAtMost(core.settings.breakerTimeoutMs, released);
}

/** Ends each token as its result says. It never rejects. */
async function endTokens(
  reader: Reader,
  load: Load,
  leases: readonly Lease[],
  results: Result[],
  age: string[],
  onStored?: (key: string) => Promise<void>,
): Promise<void> {
  const { core } = reader;
  const failure = load.isCancelled ? "CG.RELEASE" : "CG.FAIL";
  await load.placeReturned(core.settings.maxLoadMs);
  const end = async ([n, lease]: [number, Lease]) => {
    const row = results[n];
    if (load.passes) return giveUp(core, "CG.PASS", lease);
    if (!row || "error" in row) return giveUp(core, failure, lease);
    const isStored = await fill(reader, lease, row, [...lifetime(reader, load, row), ...age]);
    if (isStored && !load.isShort) await onStored?.(lease.key);
  };
  // The first lease holds the place that the others share, so it ends last.
  await Promise.all([...leases.entries()].reverse().map(end));
}

function lifetime({ query }: Reader, load: Load, { bytes }: LoadedRow): string[] {
  const ttlMs = query.options.ttlMs && wholeMs(query.options.ttlMs);
  if (load.isShort) return ["PX", String(Math.min(ttlMs ?? SHORT_MS, SHORT_MS)), "JITTER", "0"];
  // A null lives for its policy's NULLTTL.
  return bytes && ttlMs ? ["PX", String(ttlMs)] : [];
}

async function giveUp(core: Core, command: string, lease: Lease): Promise<void> {
  await core.server.send(command, lease.key, [lease.detail]).catch((e: unknown) => core.report(e));
  core.inbox.forget(lease.request);
}

/** Tells whether the value was stored. */
async function fill(reader: Reader, lease: Lease, row: LoadedRow, options: string[]) {
  const { core } = reader;
  const { key, detail: token } = lease;
  const { bytes: value, tags } = row;
  const local = reader.local(key);
  const args = [token, ...(value ? [value] : []), ...options, ...(local?.keep ?? [])];
  const send = async () => {
    const name = value ? "CG.FILL" : "CG.FILLNULL";
    const reply = await core.server.send(name, key, args.concat(tagArguments(tags)));
    return { ...toFilled(reply), value, tags };
  };
  let isStored = false;
  try {
    ({ isStored } = await (local?.keeping(key, send) ?? send()));
  } catch (error) {
    core.report(error);
    // A guard that may not poll has no other way to free the lease.
    if (!core.server.isDown(error)) core.server.send("CG.RELEASE", key, [token]).catch(ignore);
  }
  core.inbox.forget(lease.request);
  if (!isStored) core.stats.fillsRefused++;
  return isStored;
}
