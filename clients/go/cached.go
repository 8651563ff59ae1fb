package cacheguard

import "context"

// A CachedFunc is a function whose results are cached. [Cached] and [CachedIn] make one.
type CachedFunc[A, T any] func(ctx context.Context, arg A) (T, error)

// Cached gives a function that caches what load returns, as [JSON], under key(arg). Build the key
// with [Key]. For tags that depend on the argument, call [AddTags] in load.
func Cached[A, T any](
	guard *Guard, key func(A) string, load func(context.Context, A) (T, error), opts ...Option,
) CachedFunc[A, T] {
	return CachedIn(NewCache(guard, JSON[T]()), key, load, opts...)
}

// CachedIn is [Cached] with the codec of a cache.
func CachedIn[A, T any](
	cache *Cache[T], key func(A) string, load func(context.Context, A) (T, error), opts ...Option,
) CachedFunc[A, T] {
	return func(ctx context.Context, arg A) (T, error) {
		name, err := buildKey(key, arg)
		if q, ok := ctx.(*inquiry); ok {
			q.guard, q.key, q.err = cache.guard, name, err
			return *new(T), nil
		}
		if err != nil {
			return *new(T), err
		}
		loadArg := func(ctx context.Context, _ string) (T, error) { return load(ctx, arg) }
		return cache.GetOrLoad(ctx, name, loadArg, opts...)
	}
}

// Key gives the key of a call. It panics where the function [Key] does.
func (f CachedFunc[A, T]) Key(arg A) string {
	q := f.inquire(arg)
	if q.err != nil {
		panic(q.err)
	}
	return q.key
}

// Invalidate drops the value of a call, as [Guard.Invalidate] does.
func (f CachedFunc[A, T]) Invalidate(ctx context.Context, arg A) error {
	q := f.inquire(arg)
	if q.err != nil {
		return q.err
	}
	return q.guard.Invalidate(ctx, Invalidation{Keys: []string{q.key}})
}

// An inquiry, in the place of a context, asks a CachedFunc for what a func has no fields to hold.
type inquiry struct {
	context.Context
	guard *Guard
	key   string
	err   error
}

func (f CachedFunc[A, T]) inquire(arg A) *inquiry {
	q := &inquiry{Context: context.Background()}
	if _, _ = f(q, arg); q.guard == nil {
		panic("cacheguard: this CachedFunc was not made by Cached or CachedIn")
	}
	return q
}
