package cacheguard

import (
	"context"
	"fmt"
	"time"
)

type viewKey struct{}

// ContextWithView says when the caller's view of the database began, such as the start of its
// transaction. Every read and Set with this context then has [WithAge] for the time since.
func ContextWithView(ctx context.Context, began time.Time) context.Context {
	if began.IsZero() {
		return ctx
	}
	return context.WithValue(ctx, viewKey{}, viewOf(ctx, began))
}

// viewOf gives the older of the context's view and the call's own, or zero if neither has one.
func viewOf(ctx context.Context, own time.Time) time.Time {
	if began, ok := ctx.Value(viewKey{}).(time.Time); ok && (own.IsZero() || began.Before(own)) {
		return began
	}
	return own
}

// ageArgs gives the AGE of a write that is sent, or whose token has come, just now.
func ageArgs(viewBegan time.Time) []any {
	if viewBegan.IsZero() {
		return nil
	}
	micros := max(1, (min(time.Since(viewBegan), maxDuration) + time.Microsecond - 1).Microseconds())
	return []any{"AGE", fmt.Sprintf("%d.%03d", micros/1000, micros%1000)}
}
