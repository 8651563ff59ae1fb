// Lets the shared suite use the library. The protocol is in clients/suite/README.md.
//
//   node build/main.js ioredis|node-redis

import * as cacheguard from "cacheguard";
import { AsyncLocalStorage } from "node:async_hooks";
import { createInterface } from "node:readline";
import { open, type Opened, type Target } from "./clients.js";
import { runTimed, type Timed, unixMicros } from "./timed.js";

interface Request extends Target, Timed {
  id: number;
  guard: string;
  call: number;
  load?: number;
  value: string | null;
  tags?: string[] & Record<string, string[]>;
  signature?: string;
  signatures?: Record<string, string>;
  rows?: Record<string, string | null>;
  failed?: string[];
  soft?: boolean;
  caller?: string;
  codec?: string;
  context?: string;
  timeout_ms?: number;
  ttl_ms?: number;
  age_ms?: number;
  hold_ms?: number;
  fallback_loads?: number;
  breaker_timeout_ms?: number;
  max_load_ms?: number;
  wait_connections?: number;
  background_refresh?: boolean;
  max_refreshes?: number;
  local_bytes?: number;
  local_ttl_ms?: number;
}

class LoaderError extends Error {}

const tenant = new AsyncLocalStorage<string>();
const guards = new Map<string, Opened>();
const calls = new Map<number, AbortController>();
/** Gives a request to a running loader. */
const loads = new Map<number, (request: Request) => void>();
let lastLoad = 0;

const write = (line: object) => process.stdout.write(`${JSON.stringify(line)}\n`);
const toHex = (value: Buffer | null) => value?.toString("hex") ?? null;
const fromHex = (value: string | null) => (value === null ? null : Buffer.from(value, "hex"));

function dispatch(request: Request): void {
  if (request.op === "cancel") return calls.get(request.call)?.abort();
  if (request.op === "leave") return leave();
  const { id, context } = request;
  const controller = new AbortController();
  calls.set(id, controller);
  const run = () => call(request, controller.signal);
  void (context ? tenant.run(context, run) : run())
    .then((ok) => ({ ok: ok ?? null }), describe)
    .then((reply) => {
      calls.delete(id);
      write({ id, ...reply, at: unixMicros() });
    });
}

/** Nothing is left to do, so the process exits unless the library keeps it alive. */
function leave(): void {
  input.off("close", exit).close();
  process.stdin.destroy();
  for (const opened of guards.values()) opened.closeClient();
}

async function call(request: Request, signal: AbortSignal): Promise<unknown> {
  const { op, key, keys, tags } = request;
  if (op === "open") {
    const opened = await open(process.argv[2] ?? "", request, {
      fallbackLoads: request.fallback_loads,
      breakerTimeoutMs: request.breaker_timeout_ms,
      maxLoadMs: request.max_load_ms,
      waitConnections: request.wait_connections,
      backgroundRefresh: request.background_refresh,
      maxRefreshes: request.max_refreshes,
      localBytes: request.local_bytes,
      localTtlMs: request.local_ttl_ms,
      onError: (error) => write({ event: "error", guard: request.guard, message: String(error) }),
    });
    return void guards.set(request.guard, opened);
  }

  const opened = guards.get(request.guard);
  if (!opened) throw new Error(`no guard ${request.guard}`);
  const { guard } = opened;
  const options = {
    signal,
    timeoutMs: request.timeout_ms,
    ttlMs: request.ttl_ms,
    ageMs: request.age_ms,
    caller: request.caller,
    codec: codec(request.codec === "picky"),
  };
  switch (op) {
    case "get": {
      const loadOne = async () => (await load(request.id, [key])).get(key) as Buffer | null;
      const { signature } = request;
      return toHex(await guard.getOrLoad(key, loadOne, { ...options, tags, signature }));
    }
    case "get_many": {
      const page = await guard.getOrLoadMany(keys, (missing) => load(request.id, missing), {
        ...options,
        tags: new Map(Object.entries<string[]>(tags ?? {})),
        signatures: new Map(Object.entries(request.signatures ?? {})),
      });
      return Object.fromEntries([...page].map(([key, value]) => [key, toHex(value)]));
    }
    case "set":
      return guard.set(key, fromHex(request.value ?? null), { ...options, tags });
    case "invalidate":
      return guard.invalidate({
        timeoutMs: request.timeout_ms,
        keys,
        tags,
        soft: request.soft,
        holdMs: request.hold_ms,
      });
    case "admit":
      return guard.admit(key, options);
    case "stats": {
      const snakeCase = (name: string) => name.replace(/[A-Z]/g, "_$&").toLowerCase();
      return Object.fromEntries(Object.entries(guard.stats()).map(([k, n]) => [snakeCase(k), n]));
    }
    case "select":
      await opened.select?.(request.db ?? 0);
      return opened.select !== undefined;
    case "drain":
      return guard.drain();
    case "close":
      await guard.close();
      await opened.closeClient();
      opened.closeClient = () => {};
      return;
    default:
      return runTimed(opened, request);
  }
}

function load(call: number, keys: string[]): Promise<Map<string, Buffer | null | Error>> {
  const number = ++lastLoad;
  const signal = cacheguard.loadSignal();
  const inLoader = AsyncLocalStorage.snapshot();
  return new Promise((resolve, reject) => {
    const end = (settle: () => void) => loads.delete(number) && settle();
    signal?.addEventListener("abort", () => end(() => reject(signal.reason as Error)));
    const obey = (request: Request) => {
      if (request.op === "add_tags") cacheguard.addTags(...(request.tags ?? []));
      else if (request.op === "dont_cache") cacheguard.dontCache();
      else if (request.op === "throw") end(() => reject(new LoaderError("the database failed")));
      else if (request.op === "return") end(() => resolve(toRows(request)));
      else dispatch(request);
    };
    loads.set(number, (request) => inLoader(obey, request));
    write({ event: "load", load: number, call, keys, context: tenant.getStore() ?? null });
  });
}

function toRows(request: Request): Map<string, Buffer | null | Error> {
  const rows = new Map<string, Buffer | null | Error>();
  for (const [key, value] of Object.entries(request.rows ?? {})) rows.set(key, fromHex(value));
  for (const key of request.failed ?? []) rows.set(key, new LoaderError("the row failed"));
  return rows;
}

function codec(picky: boolean): cacheguard.Codec<Buffer> {
  return {
    encode: (value) => value,
    decode(bytes) {
      if (picky && bytes.toString("latin1", 0, 3) === "bad") throw new Error("cannot decode it");
      return bytes;
    },
  };
}

function describe(error: unknown): object {
  const as = (kind: string, more = {}) => ({ error: kind, message: String(error), ...more });
  if (error instanceof cacheguard.RejectedError) return as("rejected", { reason: error.reason });
  if (error instanceof cacheguard.LoadFailedError) {
    return as("load_failed", { retry_after_ms: error.retryAfterMs });
  }
  if (error instanceof cacheguard.DeadlineError) return as("deadline");
  if (error instanceof cacheguard.RecursiveLoadError) return as("recursive");
  if (error instanceof cacheguard.UnsupportedServerError) return as("unsupported");
  if (error instanceof LoaderError) return as("loader");
  return as(error instanceof DOMException && error.name === "AbortError" ? "cancelled" : "other");
}

write({ event: "ready", blocking: false });
const exit = () => process.exit();
const input = createInterface({ input: process.stdin })
  .on("line", (line) => {
    const request = JSON.parse(line) as Request;
    if (request.load === undefined) dispatch(request);
    else loads.get(request.load)?.(request);
  })
  .on("close", exit);
