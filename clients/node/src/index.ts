/**
 * What needs no client: the types, the errors, and `CacheGuard.inMemory()`.
 * @module cacheguard
 */

export type { CachedFunction } from "./cached.js";
export type { Codec } from "./codec.js";
export { addTags, dontCache, loadSignal } from "./context.js";
export {
  CacheGuardError,
  DeadlineError,
  LoadFailedError,
  RecursiveLoadError,
  RejectedError,
  UnsupportedServerError,
} from "./errors.js";
export { CacheGuard, type WithCodec } from "./guard.js";
export { json } from "./json.js";
export { cacheKey } from "./key.js";
export type {
  BatchLoader,
  CachedOptions,
  CallOptions,
  GuardOptions,
  InvalidateOptions,
  KeyOptions,
  Loader,
  Options,
  PageOptions,
  Row,
  Rows,
  SetOptions,
} from "./options.js";
export type { Observer, Outcome, Stats } from "./stats.js";
