package cacheguard

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// A source is a loader and a codec, without their type.
type source interface {
	// load gives an encoded row for each key.
	load(ctx context.Context, keys []string) ([]row, error)
	decode(data string) (any, error)
}

// A rowCodec is the half of a source that does not load.
type rowCodec[T any] struct{ codec Codec[T] }

func (c rowCodec[T]) decode(data string) (any, error) { return unmarshal(c.codec, data) }

// encode takes the loader's context. Its failure is none of the database, so it starts no backoff.
func (c rowCodec[T]) encode(ctx context.Context, key string, value T) (encoded row, err error) {
	if isNilPointer(value) {
		return encoded, nil
	}
	data, err := c.codec.Marshal(value)
	if err != nil {
		DontCache(ctx)
		return encoded, fmt.Errorf("cacheguard: the value of %q cannot be encoded: %w", key, err)
	}
	encoded.data, encoded.Exists = string(data), true
	return encoded, nil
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
