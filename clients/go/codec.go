package cacheguard

import (
	"context"
	"fmt"
)

// A Codec turns values into the bytes that are cached, and back. It never sees an absent row.
type Codec[T any] interface {
	// Marshal's error fails the load, and starts no backoff.
	Marshal(value T) ([]byte, error)
	// Unmarshal may keep data. If it fails for a cached value, the value is loaded again.
	Unmarshal(data []byte) (T, error)
}

// unmarshal gives each reader a value of its own. A codec that panics has failed.
func unmarshal[T any](codec Codec[T], data string) (value T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("cacheguard: the codec panicked: %v", cause)
		}
	}()
	return codec.Unmarshal([]byte(data))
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

// Bytes is the codec that changes nothing.
func Bytes() Codec[[]byte] { return bytesCodec{} }

type bytesCodec struct{}

func (bytesCodec) Marshal(value []byte) ([]byte, error)  { return value, nil }
func (bytesCodec) Unmarshal(data []byte) ([]byte, error) { return data, nil }
