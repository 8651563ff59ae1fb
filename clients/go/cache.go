package cacheguard

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"cacheguard/internal/read"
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
) (value T, err error) {
	options, err := newCallOptions([]string{key}, opts)
	if err != nil {
		return value, err
	}
	g := c.guard
	if g.local != nil && options.mayBeLocal(key) && !g.closing.Load() && ctx.Err() == nil && currentLoad(ctx) == nil {
		if e := g.local.Get(key); e != nil && !e.Exists {
			g.count(ctx, key, read.LocalNull)
			return value, ErrNotFound
		} else if e != nil {
			// If it does not decode, the server's copy fails too, and is then replaced.
			if value, err = unmarshal(c.codec, e.Value); err == nil {
				g.count(ctx, key, read.LocalHit)
				return value, nil
			}
		}
	}

	keys, err := g.read(ctx, []string{key}, &keySource[T]{rowCodec[T]{c.codec}, load}, options)
	switch {
	case err != nil:
		return *new(T), err
	case keys[0].Outcome == read.Rejected:
		return *new(T), &RejectedError{key, keys[0].Reason}
	case !keys[0].Exists:
		return *new(T), ErrNotFound
	}
	value, _ = keys[0].Value.(T) // a nil interface fails the assertion, and is the zero value
	return value, nil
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
	answers, err := c.guard.read(ctx, distinct, &pageSource[T]{rowCodec[T]{c.codec}, load}, options)
	if err != nil {
		return nil, err
	}
	page := make(map[string]T, len(distinct))
	for _, k := range answers {
		if k.Outcome == read.Rejected && k.Reason != "id" && k.Reason != "filter" {
			return nil, &RejectedError{k.Name, k.Reason}
		}
		if k.Exists {
			page[k.Name], _ = k.Value.(T)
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

type keySource[T any] struct {
	rowCodec[T]
	loader Loader[T]
}

func (s *keySource[T]) load(ctx context.Context, keys []string) ([]row, error) {
	rows := make([]row, 1)
	value, err := s.loader(ctx, keys[0])
	if err == nil {
		rows[0], err = s.encode(ctx, keys[0], value)
	} else if isNoRow(err) {
		err = nil
	}
	return rows, err
}

type pageSource[T any] struct {
	rowCodec[T]
	loader BatchLoader[T]
}

func (s *pageSource[T]) load(ctx context.Context, keys []string) ([]row, error) {
	values, err := s.loader(ctx, slices.Clone(keys))
	failed, partly := err.(KeyErrors)
	if err != nil && !partly {
		if isNoRow(err) { // the database works, but which row is absent is not known
			DontCache(ctx)
		}
		return nil, err
	}
	rows, asked := make([]row, len(keys)), make(map[string]bool, len(keys))
	for i, key := range keys {
		asked[key] = true
		if err := failed[key]; err != nil && !isNoRow(err) {
			rows[i].err = err
		} else if value, ok := values[key]; ok {
			if rows[i], err = s.encode(ctx, key, value); err != nil {
				return nil, err
			}
		}
	}
	for _, key := range slices.AppendSeq(failed.keys(), maps.Keys(values)) {
		// Rows filed under the wrong names would all be cached as absent.
		if !asked[key] {
			return nil, fmt.Errorf("cacheguard: the loader returned %q, not one of its keys", key)
		}
	}
	return rows, nil
}

func isNilPointer(value any) bool {
	v := reflect.ValueOf(value)
	return v.Kind() == reflect.Pointer && v.IsNil()
}
