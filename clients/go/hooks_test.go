package cacheguard_test

import (
	"context"
	"io"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cacheguard"

	"github.com/redis/go-redis/v9"
)

// A hook sees each command that is sent alone, and fails it by returning an error.
type hook func(name string) error

func (hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := h(cmd.Name()); err != nil {
			return err
		}
		return next(ctx, cmd)
	}
}

func TestAHitWithAShorterTimeoutStaysInItsGoroutineAndPassesALateHook(t *testing.T) {
	s := startServer(t, "")
	must(t, s.Set(background, "k", "warm", 0).Err())
	options := &redis.Options{Network: "unix", Addr: s.Options().Addr, Password: "secret", DB: 3, ReadTimeout: time.Hour}
	client := redis.NewClient(options)
	defer client.Close()
	guard, err := cacheguard.New(client, cacheguard.Options{FallbackLoads: 1, Timeout: patience, BreakerTimeout: patience})
	must(t, err)
	equal(t, get(t, guard, "k", returning("loaded")), "warm")

	var stack string
	client.AddHook(hook(func(string) error {
		stack = string(debug.Stack())
		return nil
	}))
	equal(t, get(t, guard, "k", returning("loaded")), "warm")
	equal(t, strings.Contains(stack, "cacheguard_test.get("), true)
	equal(t, client.Options().ReadTimeout, time.Hour)
	must(t, guard.Close(background))
}

// Until the key is gone, a value with the tag can be built from it again.
func TestATagIsInvalidatedAgainAfterAKeyThatLandsLate(t *testing.T) {
	s, sent := startServer(t, ""), make(chan string, 16)
	var deletes atomic.Int32
	s.AddHook(hook(func(name string) error {
		if name == "cg.del" && deletes.Add(1) <= 2 {
			return io.EOF
		}
		if strings.HasPrefix(name, "cg.") {
			sent <- name
		}
		return nil
	}))
	err := s.guard(cacheguard.Options{}).Invalidate(background, cacheguard.Invalidation{Keys: []string{"k"}, Tags: []string{"t"}})
	equal(t, err, io.EOF)
	waitUntil(t, func() bool { return len(sent) > 0 && <-sent == "cg.del" })
	waitUntil(t, func() bool { return len(sent) > 0 && <-sent == "cg.invalidate" })
}
