export type { Adapter, Argument, Connection, KeyedCommand, TrackingConnection } from "./adapter.js";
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
export { CacheGuard } from "./guard.js";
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
  SetOptions,
} from "./options.js";
export type { Stats } from "./stats.js";
