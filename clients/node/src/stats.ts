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
export interface Stats {
  /** From the cache, at once or after a wait. */
  hits: number;
  /** With an old value, which was stale or due for a refresh. */
  stale: number;
  /** As known to be absent. */
  nulls: number;
  /** By this reader's loader, under a lease. */
  loads: number;
  /** By a load with no lease, since Redis was down or refused writes. */
  fallbacks: number;
  /** From the local level. Each also counts in `hits` or `nulls`. */
  localHits: number;
  /** With `RejectedError`, or in a page as absent. */
  rejected: number;
  /** With `LoadFailedError`. */
  failed: number;

  /** Calls that timed out. */
  deadlines: number;
  /** Requests that waited in the server. */
  waits: number;
  /** Refreshes started. */
  refreshes: number;
  /** Calls of a loader that threw. */
  loadErrors: number;
  /** Fills that stored nothing. */
  fillsRefused: number;
  /** Cached values that were deleted because the codec could not decode them. */
  decodeErrors: number;

  /** What the local level holds now. */
  localBytes: number;
}

export function emptyStats(): Stats {
  return {
    hits: 0,
    stale: 0,
    nulls: 0,
    loads: 0,
    fallbacks: 0,
    localHits: 0,
    rejected: 0,
    failed: 0,
    deadlines: 0,
    waits: 0,
    refreshes: 0,
    loadErrors: 0,
    fillsRefused: 0,
    decodeErrors: 0,
    localBytes: 0,
  };
}
