package cacheguard

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"cacheguard/internal/adapters"
	"cacheguard/internal/batching"
	"cacheguard/internal/inbox"
	"cacheguard/internal/local"
	"cacheguard/internal/outage"
	"cacheguard/internal/protocol"
	"cacheguard/internal/read"
	memory "cacheguard/internal/testing"
	"cacheguard/internal/wait"

	"github.com/redis/go-redis/v9"
)

// A Guard reads through the cacheguard module. Make one for each client, and share it: it is safe
// for concurrent use.
type Guard struct {
	options   Options
	isCluster bool
	sender    *batching.Sender
	inbox     *inbox.Inbox
	local     *local.Level // nil without LocalBytes
	fallback  *outage.Fallback[row]
	retries   *outage.Retries
	counters  counters

	closing     atomic.Bool
	lifetime    context.Context
	endLifetime context.CancelFunc

	refreshes  wait.Semaphore
	background wait.Tasks
	misses     read.Misses
}

// New makes a guard on a [*redis.Client], which may be a Sentinel client, or on a
// [*redis.ClusterClient]. It sends nothing, and never closes the client.
func New(client redis.UniversalClient, options Options) (*Guard, error) {
	adapter, clientErr := adapters.GoRedis(client)
	options, err := options.withDefaults()
	if err = errors.Join(clientErr, err); err != nil {
		return nil, err
	}
	return newGuard(adapter, options), nil
}

// InMemory makes a guard with no Redis and no policies, for an application's unit tests.
func InMemory(options Options) (*Guard, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	options.LocalBytes = 0
	return newGuard(memory.NewMemory(options.MaxLoad), options), nil
}

func newGuard(client protocol.Client, options Options) *Guard {
	g := &Guard{
		options:   options,
		isCluster: client.Kind() == protocol.Cluster || client.Kind() == protocol.ClusterWithReplicaReads,
		fallback:  outage.NewFallback[row](options.FallbackLoads),
		counters:  newCounters(),
		refreshes: make(wait.Semaphore, options.MaxRefreshes),
	}
	g.lifetime, g.endLifetime = context.WithCancel(context.Background())
	g.retries = &outage.Retries{OnError: options.OnError, Lifetime: g.lifetime, Send: g.resend}

	var beforeClosing func()
	if options.FallbackLoads > 0 {
		// A server that is back still has the values that could not be invalidated.
		beforeClosing = func() { g.retries.Flush(g.lifetime, options.BreakerTimeout) }
	}
	g.sender = batching.NewSender(g.lifetime, client, beforeClosing)

	config := inbox.Config{Client: client, Lifetime: g.lifetime, MaxLoad: options.MaxLoad, OnError: options.OnError}
	if options.LocalBytes > 0 {
		g.local = local.New(options.LocalBytes, options.KeyPrefix)
		config.Copies = g.local
	}
	g.inbox = inbox.New(config)
	return g
}

// GetOrLoad is [Cache.GetOrLoad] for bytes.
func (g *Guard) GetOrLoad(
	ctx context.Context, key string, load Loader[[]byte], opts ...Option,
) ([]byte, error) {
	return NewCache(g, Bytes()).GetOrLoad(ctx, key, load, opts...)
}

// GetOrLoadMany is [Cache.GetOrLoadMany] for bytes.
func (g *Guard) GetOrLoadMany(
	ctx context.Context, keys []string, load BatchLoader[[]byte], opts ...Option,
) (map[string][]byte, error) {
	return NewCache(g, Bytes()).GetOrLoadMany(ctx, keys, load, opts...)
}

// Drain waits for the fills and refreshes that run in the background, or until ctx ends.
func (g *Guard) Drain(ctx context.Context) error { return g.background.Wait(ctx) }

// Close drains until ctx ends, and then closes the guard's own connections in either case. Call it
// before closing the client.
func (g *Guard) Close(ctx context.Context) error {
	g.closing.Store(true)
	err := g.Drain(ctx)
	g.retries.Close(ctx)
	g.endLifetime()
	g.inbox.Closed(ctx)
	return err
}

// checkOpen lets the loads that Close waits for go on reading.
func (g *Guard) checkOpen(ctx context.Context) error {
	if g.closing.Load() && (g.lifetime.Err() != nil || currentLoad(ctx).nearest(g) == nil) {
		return ErrClosed
	}
	return nil
}

func (g *Guard) fullKey(key string) string { return g.options.KeyPrefix + key }

// deadline is that of a call that starts now.
func (g *Guard) deadline(ctx context.Context, options *callOptions, now time.Time) time.Time {
	deadline, has := ctx.Deadline()
	switch {
	case options.hasTimeout && (!has || options.timeout < deadline.Sub(now)):
		return now.Add(options.timeout)
	case !has:
		return now.Add(g.options.Timeout)
	}
	return deadline
}

// whyOver gives the error of a call whose context has ended, or whose deadline has passed.
func (g *Guard) whyOver(ctx context.Context) error {
	if err := ctx.Err(); err == context.Canceled {
		return err
	}
	g.counters.deadlines.Inc()
	return ErrDeadline
}
