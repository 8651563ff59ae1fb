// What the shared suite cannot see of the local level. No test may leave a goroutine behind.

package cacheguard_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"cacheguard"
)

var withLocal = cacheguard.Options{LocalBytes: 1 << 20, LocalTTL: time.Hour}

// keep reads until the local level answers.
func keep(t *testing.T, guard *cacheguard.Guard, key, value string) {
	t.Helper()
	before := guard.Stats().LocalHits
	waitUntil(t, func() bool {
		return get(t, guard, key, returning(value)) == value && guard.Stats().LocalHits > before
	})
}

func TestLocalReadersShareNoBytes(t *testing.T) {
	guard := startServer(t, "").guard(withLocal)
	long := strings.Repeat("\r\n\x00\xff", 20_000) // longer than the connection's buffer
	for key, want := range map[string]string{"empty": "", "short": "v", "long": long} {
		keep(t, guard, key, want)
		inParallel(8, func(int) {
			value, err := guard.GetOrLoad(background, key, returning("other"))
			equal(t, err, nil)
			equal(t, string(value), want)
			clear(value)
		})()
	}
}

func TestAPageOfOneKeyUsesTheLocalLevel(t *testing.T) {
	guard := startServer(t, "").guard(withLocal)
	keep(t, guard, "k", "v")
	before := guard.Stats().LocalHits
	waitUntil(t, func() bool {
		_, err := guard.GetOrLoadMany(background, []string{"k"}, nil)
		return err == nil && guard.Stats().LocalHits > before
	})
}

func TestALocalHitHeedsCancellingAndClose(t *testing.T) {
	s := startServer(t, "")
	guard := s.guard(withLocal)
	keep(t, guard, "k", "v")
	ctx, cancel := context.WithCancel(background)
	cancel()
	_, err := guard.GetOrLoad(ctx, "k", returning("v"))
	equal(t, err, context.Canceled)

	must(t, guard.Close(background))
	_, err = guard.GetOrLoad(background, "k", returning("v"))
	equal(t, err, cacheguard.ErrClosed)
	equal(t, guard.Stats().LocalBytes, 0)
	s.awaitNoPoll()
}

func TestCloseEndsAPollOfAFrozenServer(t *testing.T) {
	s := startServer(t, "")
	guard := s.guard(withLocal)
	keep(t, guard, "k", "v")
	s.freeze()
	defer s.thaw()
	must(t, guard.Close(background))
	equal(t, len(s.reported()), 0)
}

func TestAWriterReadsItsOwnWritesAmongOtherReaders(t *testing.T) {
	guard := startServer(t, "").guard(withLocal)
	keep(t, guard, "k", "0")
	ctx, stop := context.WithCancel(background)
	defer inParallel(4, func(int) {
		for ; ctx.Err() == nil; runtime.Gosched() {
			_, _ = guard.GetOrLoadMany(ctx, []string{"k"}, func(context.Context, []string) (map[string][]byte, error) {
				return nil, context.Canceled // only the writer loads
			})
		}
	})()
	defer stop()
	for i := range 50 {
		written, loaded := strconv.Itoa(i), fmt.Sprint("loaded ", i)
		must(t, guard.Set(background, "k", []byte(written), cacheguard.WithTags("t")))
		equal(t, get(t, guard, "k", returning("other")), written)
		must(t, guard.Invalidate(background, cacheguard.Invalidation{Tags: []string{"t"}}))
		equal(t, get(t, guard, "k", returning(loaded)), loaded)
	}
}

func TestTheHeapKeepsToLocalBytes(t *testing.T) {
	const limit, keys = 1 << 20, 10_000
	s := startServer(t, "")
	fill := s.Pipeline()
	for i := range keys {
		fill.Do(background, "CG.SET", i, strings.Repeat("v", 100), "TAGS", "all", fmt.Sprint("row:", i))
	}
	_, err := fill.Exec(background)
	must(t, err)
	guard := s.guard(cacheguard.Options{LocalBytes: limit, LocalTTL: time.Hour})
	keep(t, guard, "k", "v")
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	for first := 0; first < keys; first += 100 {
		page := make([]string, 100)
		for i := range page {
			page[i] = strconv.Itoa(first + i)
		}
		_, err := guard.GetOrLoadMany(background, page, nil)
		must(t, err)
	}
	held, grown := guard.Stats().LocalBytes, heap()-before
	t.Logf("%d bytes held, and the heap grew by %d", held, grown)
	equal(t, held <= limit && grown <= limit*5/4, true)
}
