/** How a key was answered or refused. `deadline` is for each key of a read that timed out. */
export type Outcome =
  "local" | "hit" | "null" | "stale" | "load" | "fallback" | "rejected" | "failed" | "deadline";

/** Connects a guard to metrics and traces. What it throws goes to `onError`, and changes no read. */
export interface Observer {
  /** Called once for each key that is answered or refused. */
  read?(key: string, outcome: Outcome): void;
  /** Wraps each call of a loader. What `run` does, such as a query, has this call's context. */
  load?(keys: string[], run: () => Promise<unknown>): unknown;
}

export const STAT_OF = {
  hit: "hits",
  null: "nulls",
  stale: "stale",
  load: "loads",
  fallback: "fallbacks",
  rejected: "rejected",
  failed: "failed",
} as const;

/** How keys were answered, one count for each key of each read, and then some events. */
export class Stats {
  /** From the cache, at once or after a wait. */
  hits = 0;
  /** With an old value, which was stale or due for a refresh. */
  stale = 0;
  /** As known to be absent. */
  nulls = 0;
  /** By this reader's loader, under a lease. */
  loads = 0;
  /** By a load with no lease, since Redis was down or refused writes. */
  fallbacks = 0;
  /** From the local level. Each also counts in `hits` or `nulls`. */
  localHits = 0;
  /** With `RejectedError`, or in a page as absent. */
  rejected = 0;
  /** With `LoadFailedError`. */
  failed = 0;

  /** Calls that timed out. */
  deadlines = 0;
  /** Requests that waited in the server. */
  waits = 0;
  /** Refreshes started. */
  refreshes = 0;
  /** Calls of a loader that threw. */
  loadErrors = 0;
  /** Fills that stored nothing. */
  fillsRefused = 0;
  /** Cached values that were deleted because the codec could not decode them. */
  decodeErrors = 0;

  /** What the local level holds now. */
  localBytes = 0;
}
