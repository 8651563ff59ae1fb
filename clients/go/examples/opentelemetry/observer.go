// Package opentelemetry shows how to give a guard's reads and loads to OpenTelemetry. Copy this file.
package opentelemetry

import (
	"context"

	"cacheguard"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

type observer struct {
	reads  metric.Int64Counter
	tracer trace.Tracer
}

// NewObserver counts reads by their outcome, and makes a span of each load. It records no key, since
// keys can hold personal data, and are too many for a metric.
func NewObserver(meter metric.Meter, tracer trace.Tracer) (cacheguard.Observer, error) {
	reads, err := meter.Int64Counter("cacheguard.reads", metric.WithUnit("{key}"))
	return observer{reads, tracer}, err
}

func (o observer) Read(ctx context.Context, _ string, outcome cacheguard.Outcome) {
	o.reads.Add(ctx, 1, metric.WithAttributes(attribute.String("outcome", string(outcome))))
}

func (o observer) Load(ctx context.Context, keys []string) (context.Context, func(error)) {
	ctx, span := o.tracer.Start(ctx, "cacheguard.load", trace.WithAttributes(attribute.Int("keys", len(keys))))
	return ctx, func(err error) {
		if err != nil {
			span.SetStatus(codes.Error, err.Error())
		}
		span.End()
	}
}
