// The guard's hook, and the example that connects it to OpenTelemetry.

import assert from "node:assert/strict";
import { it } from "node:test";
import { context, metrics, SpanStatusCode, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import * as sdkMetrics from "@opentelemetry/sdk-metrics";
import * as sdkTrace from "@opentelemetry/sdk-trace-base";
import { CacheGuard } from "cacheguard/ioredis";
import { Redis } from "ioredis";
import { openTelemetryObserver } from "../build/examples/opentelemetry.js";
import { startServer, waitUntil } from "./server.mjs";

const server = await startServer();
const unused = () => assert.fail("the loader was called");
const broken = () => Promise.reject(new Error("down"));

it("tells each key's outcome once", async (t) => {
  const heard = [];
  const observer = { read: (key, outcome) => heard.push(`${key} ${outcome}`) };
  const client = new Redis({ path: server.path });
  const guard = new CacheGuard(client, { observer, onError() {} });
  const keeping = new CacheGuard(client, { observer, localBytes: 10_000 });
  t.after(() => Promise.all([guard.close(), keeping.close()]).then(() => client.disconnect()));
  await server.policy("TTL 1h STALE 1h BACKOFF 1m");
  await client.call("CG.BAN", "scraper", "1h");
  await client.set("old", "v", "EX", 600);
  await server.lease("busy");

  await guard.getOrLoadMany(["a", "absent"], () => new Map([["a", "v"]]));
  await guard.getOrLoadMany(["a", "absent"], unused);
  await guard.getOrLoad("a", unused);
  await guard.getOrLoad("old", broken);
  await assert.rejects(guard.getOrLoad("a", unused, { caller: "scraper" }), /banned/);
  await assert.rejects(guard.getOrLoad("bad", broken), /down/);
  await guard.drain();
  await assert.rejects(guard.getOrLoad("bad", unused), /failed/);
  await assert.rejects(guard.getOrLoad("busy", unused, { timeoutMs: 50 }), /deadline/);
  await client.config("SET", "min-replicas-to-write", 1);
  await guard.getOrLoad("cold", () => "v");
  await client.config("SET", "min-replicas-to-write", 0);
  assert.deepEqual(heard, [
    ...["a load", "absent load", "a hit", "absent null", "a hit", "old stale", "a rejected"],
    ...["bad failed", "busy deadline", "cold fallback"],
  ]);
  await waitUntil(() => keeping.getOrLoad("a", unused).then(() => heard.at(-1) === "a local"));
});

it("gives every read its own result, whatever the observer does", async () => {
  const fail = () => assert.fail("the observer's");
  for (const [load, reports] of [
    [fail, 2],
    [(_, run) => run().then(fail, fail), 2],
    [(_, run) => run(), 0],
    [(_, run) => Promise.allSettled([run(), run()]), 0],
    [() => "never runs it", 0],
  ]) {
    const errors = [];
    const onError = (error) => errors.push(error.message);
    const guard = CacheGuard.inMemory({ observer: { load, read: fail }, onError });
    let loads = 0;
    assert.equal(String(await guard.getOrLoad("k", () => `load ${++loads}`)), "load 1");
    assert.equal(String(await guard.getOrLoad("k", unused)), "load 1");
    await assert.rejects(guard.getOrLoad("bad", broken), /down/);
    assert.deepEqual([loads, errors], [1, Array(2 + reports).fill("the observer's")]);
  }
});

it("gives OpenTelemetry a count for each outcome, and a span around each loader", async () => {
  const spans = new sdkTrace.InMemorySpanExporter();
  const spanProcessors = [new sdkTrace.SimpleSpanProcessor(spans)];
  trace.setGlobalTracerProvider(new sdkTrace.BasicTracerProvider({ spanProcessors }));
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  const exporter = new sdkMetrics.InMemoryMetricExporter(sdkMetrics.AggregationTemporality.DELTA);
  const readers = [new sdkMetrics.PeriodicExportingMetricReader({ exporter })];
  const meters = new sdkMetrics.MeterProvider({ readers });
  metrics.setGlobalMeterProvider(meters);

  const guard = CacheGuard.inMemory({ observer: openTelemetryObserver() });
  const query = () => (trace.getTracer("database").startSpan("query").end(), "v");
  for (let n = 0; n < 3; n++) await guard.getOrLoad("k", query);
  await assert.rejects(guard.getOrLoad("bad", broken), /down/);

  const [inner, load, failed] = spans.getFinishedSpans();
  assert.deepEqual([inner.name, load.name], ["query", "cacheguard.load"]);
  assert.equal(inner.parentSpanContext.spanId, load.spanContext().spanId);
  assert.deepEqual(failed.status, { code: SpanStatusCode.ERROR, message: "Error: down" });
  await meters.forceFlush();
  const [{ dataPoints }] = exporter.getMetrics()[0].scopeMetrics[0].metrics;
  const counts = dataPoints.map(({ attributes, value }) => [attributes.outcome, value]);
  assert.deepEqual(Object.fromEntries(counts), { load: 1, hit: 2 });
  await meters.shutdown();
});
