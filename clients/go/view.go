package cacheguard

import (
	"context"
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
