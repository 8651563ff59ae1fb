package main

import (
	"context"
	"errors"

	"cacheguard"
	"cacheguard/internal/timed"
)

func (o opened) timed() timed.Cache {
	return timed.Cache{
		Through: func(load timed.Loader) timed.Reader {
			return func(ctx context.Context, key string) ([]byte, error) {
				value, err := o.guard.GetOrLoad(ctx, key, load)
				if errors.Is(err, cacheguard.ErrNotFound) {
					return nil, nil
				}
				return value, err
			}
		},
		Plain: func(ctx context.Context, key string) ([]byte, error) {
			return o.client.Get(ctx, key).Bytes()
		},
		Invalidate: func(ctx context.Context, key string) error {
			return o.guard.Invalidate(ctx, cacheguard.Invalidation{Keys: []string{key}})
		},
	}
}
