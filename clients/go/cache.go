package cacheguard

import (
	"context"
	"fmt"
	"reflect"
)

// A Loader queries the database for one key, in its caller's goroutine. If there is no such row, it
// returns [ErrNotFound], [database/sql.ErrNoRows] or a nil pointer.
type Loader[T any] func(ctx context.Context, key string) (T, error)

// A BatchLoader queries the database for the keys of a page, and leaves absent rows out.
// To fail some keys and have the others cached, it returns its rows and a [KeyErrors].
type BatchLoader[T any] func(ctx context.Context, keys []string) (map[string]T, error)

// A Cache reads and writes values of one type through a guard.
type Cache[T any] struct {
	guard *Guard
	codec Codec[T]
}

// NewCache is cheap: a cache holds only its two arguments.
func NewCache[T any](guard *Guard, codec Codec[T]) *Cache[T] {
	return &Cache[T]{guard, codec}
}

// GetOrLoad gives the key's value, from the cache or from load. It returns [ErrNotFound] if the row
// is absent, and the loader's own error if this reader's load failed.
func (c *Cache[T]) GetOrLoad(
	ctx context.Context, key string, load Loader[T], opts ...Option,
) (T, error) {
	options, err := newCallOptions([]string{key}, opts)
	if err != nil {
		return *new(T), err
	}
	value, done, look, err := c.getHit(ctx, key, options)
	if done {
		return value, err
	}
	return c.getSlowly(ctx, key, load, options, look)
}

// getSlowly takes a copy of the cache, so that a hit need not put one on the heap.
func (c Cache[T]) getSlowly(
	ctx context.Context, key string, load Loader[T], options *callOptions, look *firstLook,
) (T, error) {
	loadOne := func(ctx context.Context, _ []string) (map[string]T, error) {
		value, err := load(ctx, key)
		switch {
		case isNoRow(err):
			return nil, nil
		case err != nil:
			if failed, ok := err.(KeyErrors); ok { // they are about some other load's keys
				err = fmt.Errorf("%w", failed)
			}
			return nil, err
		}
		return map[string]T{key: value}, nil
	}
	answers, err := c.guard.read(ctx, []string{key}, c.source(loadOne), options, look)
	var value T
	switch f := answers[key]; {
	case err != nil:
		return value, err
	case f.rejected != nil:
		return value, f.rejected
	case !f.exists:
		return value, ErrNotFound
	default:
		value, _ = f.value.(T) // a nil interface fails the assertion, and is the zero value
		return value, nil
	}
}

// GetOrLoadMany reads a page with one call of load, and leaves absent rows out. A key that an id
// rule or an allow-list rejects counts as absent. If a key fails, it returns that key's error, and
// the other keys are still cached.
func (c *Cache[T]) GetOrLoadMany(
	ctx context.Context, keys []string, load BatchLoader[T], opts ...Option,
) (map[string]T, error) {
	var distinct []string
	seen := make(map[string]bool, len(keys))
	for _, key := range keys {
		if !seen[key] {
			seen[key] = true
			distinct = append(distinct, key)
		}
	}
	options, err := newCallOptions(distinct, opts)
	if err != nil {
		return nil, err
	}
	answers, err := c.guard.read(ctx, distinct, c.source(load), options, nil)
	if err != nil {
		return nil, err
	}
	page := make(map[string]T, len(distinct))
	for _, key := range distinct {
		f := answers[key]
		if f.rejected != nil && f.rejected.Reason != "id" && f.rejected.Reason != "filter" {
			return nil, f.rejected
		}
		if f.exists {
			page[key], _ = f.value.(T)
		}
	}
	return page, nil
}

// Set stores a value, or for a nil pointer that the row is absent, and voids a load under way.
func (c *Cache[T]) Set(ctx context.Context, key string, value T, opts ...Option) error {
	if isNilPointer(value) {
		return c.guard.SetNotFound(ctx, key, opts...)
	}
	data, err := c.codec.Marshal(value)
	if err != nil {
		return err
	}
	return c.guard.Set(ctx, key, data, opts...)
}

func (c *Cache[T]) source(load BatchLoader[T]) source {
	return source{
		load: func(ctx context.Context, keys []string) (map[string]string, error) {
			rows, loadErr := load(ctx, keys)
			if _, partly := loadErr.(KeyErrors); loadErr != nil && !partly {
				if isNoRow(loadErr) { // the database works, but which row is absent is not known
					DontCache(ctx)
				}
				return nil, loadErr
			}
			encoded := make(map[string]string, len(rows))
			for key, value := range rows {
				if isNilPointer(value) {
					continue
				}
				data, err := c.codec.Marshal(value)
				if err != nil {
					DontCache(ctx)
					return nil, fmt.Errorf("cacheguard: the value of %q cannot be encoded: %w", key, err)
				}
				encoded[key] = string(data)
			}
			return encoded, loadErr
		},
		unmarshal: func(data []byte) (any, error) { return c.codec.Unmarshal(data) },
	}
}

func isNilPointer(value any) bool {
	v := reflect.ValueOf(value)
	return v.Kind() == reflect.Pointer && v.IsNil()
}
