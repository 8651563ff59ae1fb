package cacheguard

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/redis/go-redis/v9"
)

// A Guard reads through the cacheguard module. Make one for each client, and share it: it is safe
// for concurrent use.
type Guard struct {
	options       Options
	backend       backend
	waiting       *waiting
	fallback      *fallback
	invalidations *invalidations
	local         *local   // nil without LocalBytes
	breakers      sync.Map // *breaker by primary
	refreshes     semaphore
	background    tasks
	workers       workers

	closing     atomic.Bool
	lifetime    context.Context
	endLifetime context.CancelFunc

	statsMu sync.Mutex
	stats   Stats
	// Local hits are counted apart, so that their readers share no lock.
	localValues, localNulls *xsync.Counter
}

// New makes a guard on a [*redis.Client], which may be a Sentinel client, or on a
// [*redis.ClusterClient]. It sends nothing, and never closes the client.
func New(client redis.UniversalClient, options Options) (*Guard, error) {
	backend, err := newBackend(client)
	if err != nil {
		return nil, err
	}
	return newGuard(backend, options)
}

// InMemory makes a guard with no Redis and no policies, for an application's unit tests.
func InMemory(options Options) (*Guard, error) {
	return newGuard(newMemory(), options)
}

func newGuard(backend backend, options Options) (*Guard, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	g := &Guard{
		options:   options,
		backend:   backend,
		fallback:  newFallback(options.FallbackLoads),
		refreshes: make(semaphore, options.MaxRefreshes),

		localValues: xsync.NewCounter(),
		localNulls:  xsync.NewCounter(),
	}
	g.local = newLocal(g)
	g.lifetime, g.endLifetime = context.WithCancel(context.Background())
	g.workers = workers{g.lifetime, make(chan func())}
	g.waiting = &waiting{
		guard:       g,
		connections: newConnections(backend, options.WaitConnections),
		lines:       map[string]*line{},
	}
	g.invalidations = &invalidations{
		guard:       g,
		connections: newConnections(backend, invalidationConnections),
		queue:       map[string]queued{},
	}
	return g, nil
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

// Set is [Cache.Set] for bytes.
func (g *Guard) Set(ctx context.Context, key string, value []byte, opts ...Option) error {
	return g.set(ctx, command{"CG.SET", key, []any{string(value)}}, opts)
}

// SetNotFound stores that the key's row is absent, for its policy's NULLTTL whatever [WithTTL] says,
// and voids a load under way.
func (g *Guard) SetNotFound(ctx context.Context, key string, opts ...Option) error {
	return g.set(ctx, command{name: "CG.SETNULL", key: key}, opts)
}

func (g *Guard) set(ctx context.Context, cmd command, opts []Option) error {
	options, err := newCallOptions([]string{cmd.key}, opts)
	if err != nil {
		return err
	}
	if options.hasTTL && cmd.name == "CG.SET" {
		cmd.args = append(cmd.args, "PX", millis(options.ttl))
	}
	cmd.args = append(cmd.args, ageArgs(viewOf(ctx, options.viewBegan))...)
	cmd.args = appendTags(cmd.args, options.tagsOf(cmd.key))
	return g.write(ctx, options, func(ctx context.Context) error {
		defer g.local.afterWrite(ctx, []string{cmd.key}, nil)
		return g.sendOne(ctx, cmd, sending{silence: g.options.BreakerTimeout, leave: true}).err
	})
}

// Drain waits for the fills and refreshes that run in the background, or until ctx ends.
func (g *Guard) Drain(ctx context.Context) error { return g.background.wait(ctx) }

// Close drains until ctx ends, and then closes the guard's own connections in either case. Call it
// before closing the client.
func (g *Guard) Close(ctx context.Context) error {
	g.closing.Store(true)
	err := g.Drain(ctx)
	g.invalidations.close(ctx)
	g.endLifetime()
	g.waiting.connections.close()
	g.local.close(ctx)
	return err
}

// checkOpen lets the loads that Close waits for go on reading.
func (g *Guard) checkOpen(ctx context.Context) error {
	if g.closing.Load() && (g.lifetime.Err() != nil || currentLoad(ctx).nearest(g) == nil) {
		return ErrClosed
	}
	return nil
}

// deadline is that of a call that starts now.
func (g *Guard) deadline(
	ctx context.Context, options *callOptions, now time.Time,
) (deadline time.Time, isContexts bool) {
	deadline, isContexts = ctx.Deadline()
	switch {
	case options.hasTimeout && (!isContexts || options.timeout < deadline.Sub(now)):
		return now.Add(options.timeout), false
	case !isContexts:
		return now.Add(g.options.Timeout), false
	}
	return deadline, true
}

// whyOver gives the error of a call whose context has ended.
func (g *Guard) whyOver(ctx context.Context) error {
	if err := ctx.Err(); errors.Is(err, context.Canceled) {
		return err
	}
	g.count(&g.stats.Deadlines)
	return ErrDeadline
}

func (g *Guard) write(ctx context.Context, options *callOptions, send func(context.Context) error) error {
	if err := g.checkOpen(ctx); err != nil {
		return err
	}
	deadline, _ := g.deadline(ctx, options, time.Now())
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	err := send(ctx)
	if err != nil && isOver(ctx) {
		return g.whyOver(ctx)
	}
	return err
}
