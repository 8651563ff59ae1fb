/** The guard gave no answer. */
export class CacheGuardError extends Error {
  /** The name of the error's class. */
  override name = this.constructor.name;

  /** The name, the message and the fields of the error's class. */
  toJSON(): Record<string, unknown> {
    return { ...Object.fromEntries(Object.entries(this)), message: this.message };
  }

  /** Rebuilds an error, class included, from what `toJSON` gave in another thread or process. */
  static fromJSON(json: Record<string, unknown>): CacheGuardError {
    const key = String(json.key);
    switch (json.name) {
      case "RejectedError":
        return new RejectedError(key, String(json.reason));
      case "LoadFailedError":
        return new LoadFailedError(key, Number(json.retryAfterMs));
      case "RecursiveLoadError":
        return new RecursiveLoadError(key);
      case "DeadlineError":
        return new DeadlineError();
      case "UnsupportedServerError":
        return new UnsupportedServerError();
      default:
        return new CacheGuardError(String(json.message));
    }
  }
}

/** The server refused the read. */
export class RejectedError extends CacheGuardError {
  /** The key, without its prefix. */
  readonly key: string;
  /** `banned`, `signature`, `id` or `filter`. */
  readonly reason: string;
  constructor(key: string, reason: string) {
    super(`the read of ${JSON.stringify(key)} was rejected: ${reason}`);
    this.key = key;
    this.reason = reason;
  }
}

/** Another reader's load failed, or the server shed this one. */
export class LoadFailedError extends CacheGuardError {
  /** The key, without its prefix. */
  readonly key: string;
  /** How long to wait before another try. */
  readonly retryAfterMs: number;
  constructor(key: string, retryAfterMs: number) {
    super(`the last load of ${JSON.stringify(key)} failed; retry in ${retryAfterMs} ms`);
    this.key = key;
    this.retryAfterMs = retryAfterMs;
  }
}

/** The timeout passed first. */
export class DeadlineError extends CacheGuardError {
  /** Always the same text. */
  override message = "the cache gave no answer before the deadline";
}

/** A loader read a key that it, or a load that waits for it, is loading. */
export class RecursiveLoadError extends CacheGuardError {
  /** The key, without its prefix. */
  readonly key: string;
  constructor(key: string) {
    super(`the loader of ${JSON.stringify(key)} read that same key`);
    this.key = key;
  }
}

/** The server does not know the commands that this library sends. */
export class UnsupportedServerError extends CacheGuardError {
  /** Always the same text. */
  override message =
    "the server lacks CG.READ, CG.PASS or INBOX: the cacheguard module is missing or too old";
}

export function closedError(): CacheGuardError {
  return new CacheGuardError("the guard is closed");
}
