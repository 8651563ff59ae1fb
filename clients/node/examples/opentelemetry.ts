// Connects a guard to OpenTelemetry: new CacheGuard(redis, { observer: openTelemetryObserver() })

import { metrics, SpanStatusCode, trace } from "@opentelemetry/api";
import type { Observer } from "cacheguard";

/** Counts reads by outcome, and gives each load a span. Start the SDK before you call it. */
export function openTelemetryObserver(): Observer {
  const reads = metrics.getMeter("cacheguard").createCounter("cacheguard.reads");
  const tracer = trace.getTracer("cacheguard");
  return {
    // The key is left out, since each one would become a time series.
    read: (_key, outcome) => reads.add(1, { outcome }),
    load: (keys, run) =>
      tracer.startActiveSpan("cacheguard.load", async (span) => {
        span.setAttribute("cacheguard.keys", keys.length);
        try {
          await run();
        } catch (error) {
          span.setStatus({ code: SpanStatusCode.ERROR, message: String(error) });
        } finally {
          span.end();
        }
      }),
  };
}
