package cacheguard

import "fmt"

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

// Bytes is the codec that changes nothing.
func Bytes() Codec[[]byte] { return bytesCodec{} }

type bytesCodec struct{}

func (bytesCodec) Marshal(value []byte) ([]byte, error)  { return value, nil }
func (bytesCodec) Unmarshal(data []byte) ([]byte, error) { return data, nil }
