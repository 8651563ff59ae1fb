package opentelemetry

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"cacheguard"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
)

func TestReadsAreCountedAndQueriesAreChildrenOfTheirLoad(t *testing.T) {
	reader, exporter := metric.NewManualReader(), tracetest.NewInMemoryExporter()
	tracer := trace.NewTracerProvider(trace.WithSyncer(exporter)).Tracer("shop")
	observer, err := NewObserver(metric.NewMeterProvider(metric.WithReader(reader)).Meter("shop"), tracer)
	must(t, err)
	guard, err := cacheguard.InMemory(cacheguard.Options{Observer: observer})
	must(t, err)

	ctx, request := tracer.Start(t.Context(), "request")
	for _, key := range []string{"good", "good", "good", "bad"} {
		_, _ = guard.GetOrLoad(ctx, key, func(ctx context.Context, key string) ([]byte, error) {
			_, query := tracer.Start(ctx, "query")
			defer query.End()
			if key == "bad" {
				return nil, errors.New("broken")
			}
			return nil, nil
		})
	}
	request.End()

	spans, names, got := exporter.GetSpans(), map[string]string{}, []string(nil)
	for _, span := range spans {
		names[span.SpanContext.SpanID().String()] = span.Name
	}
	for _, span := range spans {
		got = append(got, fmt.Sprintf("%s>%s:%s", names[span.Parent.SpanID().String()], span.Name, span.Status.Code))
	}
	same(t, got, "[cacheguard.load>query:Unset request>cacheguard.load:Unset "+
		"cacheguard.load>query:Unset request>cacheguard.load:Error >request:Unset]")

	var metrics metricdata.ResourceMetrics
	must(t, reader.Collect(ctx, &metrics))
	counts := map[string]int64{}
	for _, point := range metrics.ScopeMetrics[0].Metrics[0].Data.(metricdata.Sum[int64]).DataPoints {
		outcome, _ := point.Attributes.Value("outcome")
		counts[outcome.AsString()] = point.Value
	}
	same(t, counts, "map[hit:2 load:1]")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t *testing.T, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
