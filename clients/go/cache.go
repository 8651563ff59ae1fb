package cacheguard

import (
	"context"
	"reflect"

	"cacheguard/internal/protocol"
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
	value, outcome, first := c.getHit(ctx, key, options)
	if outcome != read.None {
		if c.guard.count(ctx, key, outcome); outcome == read.LocalNull {
			return value, ErrNotFound
		}
		return value, nil
	}

	keys, err := c.guard.read(ctx, []string{key}, &keySource[T]{rowCodec[T]{c.codec}, load}, options, first)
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

// getHit spares the commonest reads the setting up for a load or a wait. Any other gets no outcome,
// and so does a value that does not decode.
func (c *Cache[T]) getHit(
	ctx context.Context, key string, options *callOptions,
) (value T, outcome read.Outcome, first *firstLook) {
	g, data := c.guard, ""
	switch {
	case !options.mayBeLocal(key) || g.closing.Load() || ctx.Err() != nil || currentLoad(ctx) != nil:
	case g.local != nil:
		if e := g.local.Get(key); e != nil && e.Exists {
			data, outcome = e.Value, read.LocalHit
		} else if e != nil {
			return value, read.LocalNull, nil
		}
	case !g.misses.AreMany():
		first = g.lookFirst(ctx, key, options)
		if reply, _ := first.Reply(); reply.Status == protocol.Hit {
			g.misses.Note(reply)
			data, outcome = reply.Value, read.Hit
		}
	}
	if outcome == read.None {
		return value, outcome, first
	}
	value, err := unmarshal(c.codec, data)
	if err != nil {
		outcome = read.None
	}
	return value, outcome, first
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
	answers, err := c.guard.read(ctx, distinct, &pageSource[T]{rowCodec[T]{c.codec}, load}, options, nil)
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

func isNilPointer(value any) bool {
	v := reflect.ValueOf(value)
	return v.Kind() == reflect.Pointer && v.IsNil()
}
