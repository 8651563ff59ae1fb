/** A read's look at the local level and its CG.READ, which is all that most reads need. */

import { setImmediate as nextTurn } from "node:timers/promises";
import type { Argument } from "./adapter.js";
import type { Call } from "./call.js";
import type { Codec } from "./codec.js";
import type { Core } from "./core.js";
import type { Answer } from "./server.js";

// Local hits never wait, so a loop of them would keep the event loop from reading invalidations.
const HITS_PER_TURN = 1000;

export interface Hit {
  value: unknown;
  outcome: "hits" | "nulls";
}

/** Gives the reader's own copy of a value, or null. */
export function findLocally(core: Core, key: string, codec: Codec<unknown>): Hit | undefined {
  const entry = core.local?.entries.get(key);
  if (!entry) return undefined;
  const hit = decode(entry.value === null ? null : Buffer.from(entry.value, "latin1"), codec);
  if (hit) core.stats.localHits++;
  return hit;
}

/** Gives nothing for an answer that needs more work. */
export function toHit({ status, value }: Answer, codec: Codec<unknown>): Hit | undefined {
  return status === "hit" || status === "null" ? decode(value, codec) : undefined;
}

function decode(bytes: Buffer | null, codec: Codec<unknown>): Hit | undefined {
  if (!bytes) return { value: null, outcome: "nulls" };
  try {
    return { value: codec.decode(bytes), outcome: "hits" };
  } catch {
    // The read's loop meets the same error, and replaces the value.
    return undefined;
  }
}

/** Now and then, a promise to await before `findLocally`. */
export function turnIfDue(core: Core): Promise<void> | undefined {
  if (++core.localLooks % HITS_PER_TURN === 0) return nextTurn();
  return undefined;
}

/**
 * Sends CG.READ. One with no `args` goes on the tracked connection: it has no caller, no signature,
 * and not the META of a nested read.
 */
export function sendRead(
  core: Core,
  call: Call,
  key: string,
  args: Argument[],
  isNested = false,
): Promise<Answer> {
  const { server, breakers, local } = core;
  const onClient = breakers
    ? () => breakers.read(key, args, !isNested, core.silenceMs(call))
    : () => server.read(key, args, !isNested);
  if (!local || args.length > 0 || breakers?.isOpen(key)) return onClient();
  // If only the tracked connection is silent, there is time left for the application's client.
  const tracked = local.read(key, (breakers ? core.silenceMs(call) : call.timeoutMs) / 2);
  const untracked = () => onClient().then((answer) => local.noteUntracked(key, answer));
  return tracked?.then((answer) => answer ?? untracked()) ?? untracked();
}

export function gateArguments(caller?: string, signature?: string): Argument[] {
  const args = caller ? ["CALLER", caller] : [];
  if (signature) args.push("SIG", signature);
  return args;
}
