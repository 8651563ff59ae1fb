/** Keeps tokens alive, and ends them. */

import { after, ignore } from "./async.js";
import type { Borrowed } from "./connections.js";
import type { Core } from "./core.js";
import { type Tag, wholeMs } from "./options.js";
import { tagArguments } from "./server.js";

// The policy's LEASE is not known here, so the first renewal is early and each names its length.
const FIRST_RENEWAL_MS = 200;
const RENEWAL_INTERVAL_MS = 1000;
const RENEWED_LEASE_MS = 3000;
/** The freshness of what is built from a value that has no more than this. */
export const SHORT_MS = 1000;
/** How long `drain` waits for a reply that no caller needs. */
export const REPLY_MS = 5000;

export interface Lease {
  key: string;
  token: string;
  /** The event at which its CG.GET was sent. */
  asked: number;
  /** The AGE of its fill, if it has one. */
  age?: readonly string[];
  /** The guard's own connection, if the lease is bound to one. */
  connection?: Borrowed;
}

export interface Fill {
  bytes: Buffer | null;
  ttlMs?: number;
  short: boolean;
  tags: readonly Tag[];
}

/** Renews the leases until `maxLoadMs`, or until the function that it returns is called. */
export function keepRenewing(core: Core, leases: readonly Lease[]): () => void {
  const end = performance.now() + core.settings.maxLoadMs;
  const renew = () => {
    const ms = Math.floor(Math.min(RENEWED_LEASE_MS, end - performance.now()));
    if (ms < 1) return;
    // A 0 is no reason to stop: a void token still holds its place while the query runs.
    for (const { key, token } of leases) {
      core.server.send("CG.RENEW", key, [token, String(ms)]).catch(ignore);
    }
    timer = after(RENEWAL_INTERVAL_MS, renew).unref();
  };
  let timer = after(FIRST_RENEWAL_MS, renew).unref();
  return () => clearTimeout(timer);
}

/** Hands tokens back, the first of them last. It never rejects. */
export function release(core: Core, leases: readonly Lease[]): Promise<void> {
  const released = endAll(leases, (lease) => giveUp(core, "CG.RELEASE", lease));
  core.background.add(released, REPLY_MS);
  return released;
}

/** The first lease holds the place that the others are WITHIN, so it ends last. */
export async function endAll(
  [first, ...rest]: readonly Lease[],
  end: (lease: Lease) => Promise<unknown>,
): Promise<void> {
  await Promise.all(rest.map(end));
  if (first) await end(first);
}

export async function giveUp(
  core: Core,
  command: "CG.FAIL" | "CG.PASS" | "CG.RELEASE",
  lease: Lease,
): Promise<void> {
  try {
    await core.server.send(command, lease.key, [lease.token]);
    lease.connection?.giveBack();
  } catch (error) {
    lease.connection?.close();
    core.report(error);
  }
}

/** Tells whether the value was stored. It never rejects. */
export async function fill(core: Core, lease: Lease, value: Fill): Promise<boolean> {
  const { bytes, short, tags } = value;
  const ttlMs = value.ttlMs && wholeMs(value.ttlMs);
  let lifetime = bytes && ttlMs ? ["PX", String(ttlMs)] : [];
  if (short) lifetime = ["PX", String(Math.min(ttlMs ?? SHORT_MS, SHORT_MS)), "JITTER", "0"];
  const args = [
    lease.token,
    ...(bytes ? [bytes] : []),
    ...lifetime,
    ...(lease.age ?? []),
    ...tagArguments(tags),
  ];

  let stored = false;
  try {
    const reply = await core.server.send(bytes ? "CG.FILL" : "CG.FILLNULL", lease.key, args);
    stored = Number(reply) === 1;
    lease.connection?.giveBack();
  } catch (error) {
    core.report(error);
    if (!core.server.isDown(error)) {
      await core.server.send("CG.RELEASE", lease.key, [lease.token]).catch(ignore);
    }
    lease.connection?.close();
  }
  if (!stored) core.stats.fillsRefused++;
  return stored;
}
