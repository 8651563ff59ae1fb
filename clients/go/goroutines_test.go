// Every test here also fails if it leaves a goroutine behind.

package cacheguard_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cacheguard"

	"github.com/redis/go-redis/v9"
)

func TestReadersOfOneKeyShareALoadButNoBytes(t *testing.T) {
	s := startServer(t, "* LEASE 1h")
	guard, token := s.guard(cacheguard.Options{}), s.lease("k")
	wait := inParallel(50, func(int) {
		value, err := guard.GetOrLoad(background, "k", returning("mine"))
		equal(t, err, nil)
		equal(t, string(value), "theirs")
		clear(value)
	})
	s.awaitWaiters(50)
	must(t, s.Do(background, "CG.FILL", "k", token, "theirs").Err())
	wait()
}

func TestCancelledWaitersLeaveTheServer(t *testing.T) {
	s := startServer(t, "* LEASE 1h")
	guard := s.guard(cacheguard.Options{})
	for i := range 10 {
		s.lease(fmt.Sprint(i))
	}
	ctx, cancel := context.WithCancel(background)
	wait := inParallel(100, func(i int) {
		_, err := guard.GetOrLoad(ctx, fmt.Sprint(i%10), returning("v"))
		equal(t, err, context.Canceled)
	})
	s.awaitWaiters(100)
	cancel()
	wait()
	s.awaitWaiters(0)
}

func TestCloseEndsWaitersAndConnections(t *testing.T) {
	s := startServer(t, "* LEASE 1h")
	guard := s.guard(cacheguard.Options{})
	must(t, guard.Invalidate(background, cacheguard.Invalidation{Tags: []string{"t"}}))
	s.lease("k")
	wait := inParallel(1, func(int) {
		_, err := guard.GetOrLoad(background, "k", returning("v"))
		equal(t, err, cacheguard.ErrClosed)
	})
	s.awaitWaiters(1)
	must(t, guard.Close(background))
	wait()
	s.awaitNoPoll()
	equal(t, guard.Admit(background, "k"), cacheguard.ErrClosed)
}

func TestALoaderRunsInItsCallersGoroutineForARefreshAndAFallbackToo(t *testing.T) {
	s := startServer(t, "* STALE 1h")
	guard := s.guard(cacheguard.Options{})
	must(t, s.Set(background, "stale", "old", 10*time.Minute).Err())
	stack := func(context.Context, string) ([]byte, error) { return debug.Stack(), nil }
	for _, key := range []string{"cold", "stale", "writes refused"} {
		if key == "writes refused" {
			must(t, guard.Drain(background))
			must(t, s.ConfigSet(background, "min-replicas-to-write", "9").Err())
		}
		equal(t, strings.Contains(get(t, guard, key, stack), "testing.tRunner"), true)
	}
	equal(t, guard.Stats().Fallbacks, 1)
}

func TestTheCallersDeadlineEndsItsLoaderWithNoBackoff(t *testing.T) {
	s := startServer(t, "* STALE 1h BACKOFF 1m")
	guard := s.guard(cacheguard.Options{})
	must(t, s.Set(background, "stale", "old", 10*time.Minute).Err())
	read := func(key string) (string, error) {
		ctx, cancel := context.WithTimeout(background, 2*time.Second)
		defer cancel()
		value, err := guard.GetOrLoad(ctx, key, func(ctx context.Context, _ string) ([]byte, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		return string(value), err
	}
	wait := inParallel(1, func(int) {
		value, err := read("stale")
		equal(t, err, nil)
		equal(t, value, "old")
	})
	_, err := read("cold")
	equal(t, err, cacheguard.ErrDeadline)
	equal(t, errors.Is(err, context.DeadlineExceeded), true)
	wait()
	equal(t, get(t, guard, "cold", returning("v")), "v")
}

func TestACancelledCallEndsOnlyOnceItsLoaderHas(t *testing.T) {
	guard := inMemory(t)
	ctx, cancel := context.WithCancel(background)
	ended := false
	_, err := guard.GetOrLoad(ctx, "k", func(context.Context, string) ([]byte, error) {
		cancel()
		runtime.Gosched()
		ended = true
		return []byte("v"), nil
	})
	equal(t, err, context.Canceled)
	equal(t, ended, true)
}

func TestAPanicReachesTheReaderAndEndsTheToken(t *testing.T) {
	s := startServer(t, "* LEASE 1h BACKOFF 5s")
	guard := s.guard(cacheguard.Options{})
	defer func() {
		equal(t, recover().(*cacheguard.PanicError).Value, any("boom"))
		must(t, guard.Drain(background))
		_, err := guard.GetOrLoad(background, "k", returning("v"))
		equal(t, errors.As(err, new(*cacheguard.LoadFailedError)), true)
	}()
	get(t, guard, "k", func(context.Context, string) ([]byte, error) { panic("boom") })
}

func TestAPanicInABackgroundRefreshIsReported(t *testing.T) {
	s := startServer(t, "* STALE 1h")
	guard := s.guard(cacheguard.Options{BackgroundRefresh: true})
	must(t, s.Set(background, "k", "old", 10*time.Minute).Err())
	equal(t, get(t, guard, "k", func(context.Context, string) ([]byte, error) { panic("boom") }), "old")
	must(t, guard.Drain(background))
	equal(t, errors.As(errors.Join(s.reported()...), new(*cacheguard.PanicError)), true)
}

func TestGoexitInALoaderEndsItsCallerAndItsToken(t *testing.T) {
	guard := inMemory(t)
	inParallel(1, func(int) {
		get(t, guard, "k", func(context.Context, string) ([]byte, error) {
			runtime.Goexit()
			return nil, nil
		})
		t.Error("the goroutine went on")
	})()
	equal(t, guard.Stats().LoadErrors, 1)
	equal(t, get(t, guard, "k", returning("v")), "v")
}

func TestRunRefreshWrapsTheRefresh(t *testing.T) {
	type name string
	s := startServer(t, "* STALE 1h")
	guard := s.guard(cacheguard.Options{
		RunRefresh: func(ctx context.Context, refresh func(context.Context)) {
			refresh(context.WithValue(ctx, name("session"), "new"))
		},
	})
	must(t, s.Set(background, "k", "old", 10*time.Minute).Err())
	ctx, cancel := context.WithCancel(context.WithValue(background, name("tenant"), "a"))
	value, err := guard.GetOrLoad(ctx, "k", func(inner context.Context, _ string) ([]byte, error) {
		<-ctx.Done()
		return fmt.Appendf(nil, "%v %v", inner.Value(name("tenant")), inner.Value(name("session"))), inner.Err()
	})
	must(t, err)
	equal(t, string(value), "old")
	cancel()
	must(t, guard.Drain(background))
	equal(t, s.Get(background, "k").Val(), "a new")
}

// Gives the race detector every path at once, and counts the queries as a database would.
func TestMixedCallsKeepToTheCeilingAndThenToTheFallbacksBound(t *testing.T) {
	const limit = 3
	s := startServer(t, fmt.Sprintf("* MAXLOADS %d LEASE 1h STALE 1h TTL 20ms", limit))
	var running, queries atomic.Int64
	query := func() {
		queries.Add(1)
		if now := running.Add(1); now > limit {
			t.Errorf("%d queries at once", now)
		}
		time.Sleep(time.Millisecond)
		running.Add(-1)
	}
	mix := func(guard *cacheguard.Guard) {
		anyKey := func(kind string) string { return fmt.Sprint(kind, rand.IntN(20)) }
		leaf := func(ctx context.Context, key string) ([]byte, error) {
			query()
			cacheguard.AddTags(ctx, key)
			return []byte(key), ctx.Err()
		}
		page := func(ctx context.Context, keys []string) (map[string][]byte, error) {
			query()
			inParallel(3, func(int) { _, _ = guard.GetOrLoad(ctx, anyKey("leaf"), leaf) })()
			return map[string][]byte{keys[0]: nil}, nil
		}
		inParallel(300, func(i int) {
			ctx, cancel := context.WithCancel(background)
			defer cancel()
			if i%5 == 0 {
				defer time.AfterFunc(rand.N(30*time.Millisecond), cancel).Stop()
			}
			var err error
			switch key := anyKey("leaf"); i % 3 {
			case 0:
				_, err = guard.GetOrLoad(ctx, key, leaf)
			case 1:
				_, err = guard.GetOrLoadMany(ctx, []string{anyKey("page"), anyKey("page")}, page)
			default:
				what := cacheguard.Invalidation{Keys: []string{anyKey("page")}, Tags: []string{key}}
				short, stop := context.WithTimeout(ctx, time.Second)
				defer stop()
				_ = guard.Invalidate(short, what) // fails while the server is frozen
			}
			if err != nil && !errors.Is(err, context.Canceled) {
				t.Error(err)
			}
		})()
		must(t, guard.Drain(background))
	}

	mix(s.guard(cacheguard.Options{}))
	guard := s.guard(cacheguard.Options{FallbackLoads: limit, BreakerTimeout: 50 * time.Millisecond})
	s.freeze()
	defer s.thaw()
	mix(guard)
	equal(t, guard.Stats().Fallbacks > 0 && queries.Load() > 0, true)
}

// These are the reads that stay in their caller's goroutine.
func TestAFrozenServerHoldsNoReadPastItsTimeout(t *testing.T) {
	s := startServer(t, "")
	clients := []redis.Options{
		{ContextTimeoutEnabled: true, ReadTimeout: time.Hour},
		{ReadTimeout: 500 * time.Millisecond},
		{ReadTimeout: time.Hour},
		{ReadTimeout: -1},
		{ContextTimeoutEnabled: true, ReadTimeout: -2}, // sets no deadline on its sockets
	}
	s.freeze()
	defer s.thaw()
	inParallel(2*len(clients), func(i int) {
		options, fallbackLoads := clients[i/2], i%2
		options.Network, options.Addr = "unix", s.Options().Addr
		client := redis.NewClient(&options)
		defer client.Close()
		guard, err := cacheguard.New(client, cacheguard.Options{
			Timeout:        []time.Duration{600 * time.Millisecond, patience}[fallbackLoads],
			FallbackLoads:  fallbackLoads,
			BreakerTimeout: 600 * time.Millisecond,
		})
		equal(t, err, nil)
		_, err = guard.GetOrLoad(background, "k", returning("v"))
		equal(t, err, []error{cacheguard.ErrDeadline, nil}[fallbackLoads])
		equal(t, guard.Close(background), nil)
	})()
}

func TestAnAbsentRowIsSetWhateverTheTTL(t *testing.T) {
	guard := startServer(t, "").guard(cacheguard.Options{})
	must(t, guard.Set(background, "k", []byte("old")))
	must(t, guard.SetNotFound(background, "k", cacheguard.WithTTL(time.Hour)))
	_, err := guard.GetOrLoad(background, "k", returning("v"))
	equal(t, err, cacheguard.ErrNotFound)
}

func TestOneReadersErrorFailsNoOtherInItsPipeline(t *testing.T) {
	s := startServer(t, "")
	guard := s.guard(cacheguard.Options{})
	must(t, s.RPush(background, "list", "item").Err())
	inParallel(400, func(i int) {
		ctx, cancel := context.WithCancel(background)
		defer cancel()
		switch i % 4 {
		case 0:
			_, err := guard.GetOrLoad(ctx, "list", returning("v"))
			equal(t, redis.HasErrorPrefix(err, "WRONGTYPE"), true)
		case 1:
			go cancel()
			_, _ = guard.GetOrLoad(ctx, fmt.Sprint(i), returning("v"))
		default:
			equal(t, get(t, guard, fmt.Sprint(i), returning(fmt.Sprint(i))), fmt.Sprint(i))
		}
	})()
}

// Closing the silent polling connection would end every lease, and start each load a second time.
func TestALeaseOutlastsAServerThatStalls(t *testing.T) {
	s := startServer(t, "* LEASE 1h")
	guard := s.guard(cacheguard.Options{})
	pollers := func() string {
		list := strings.ToLower(s.ClientList(background).Val())
		return strings.Join(regexp.MustCompile(`id=\d+ .*cmd=cg.poll`).FindAllString(list, 2), "")
	}
	get(t, guard, "k", func(context.Context, string) ([]byte, error) {
		waitUntil(t, func() bool { return strings.Contains(pollers(), "flags=b") })
		first, _, _ := strings.Cut(pollers(), " ")
		s.freeze()
		time.Sleep(2 * time.Second)
		s.thaw()
		waitUntil(t, func() bool { return pollers() != "" && !strings.HasPrefix(pollers(), first+" ") })
		reply, err := s.Do(background, "CG.GET", "k").Slice()
		must(t, err)
		equal(t, reply[0], any("busy"))
		return nil, nil
	})
}
