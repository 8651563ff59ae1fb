package cacheguard_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"cacheguard"
)

type spanKey struct{}

// A diary is an observer that writes down what it hears, and may then panic.
type diary struct {
	lines   []string
	panicIn string
}

func (d *diary) write(call string, details ...any) {
	if d.lines = append(d.lines, fmt.Sprint(call, details)); d.panicIn == call {
		panic("boom")
	}
}

func (d *diary) Read(_ context.Context, key string, outcome cacheguard.Outcome) {
	d.write("read", key, outcome)
}

func (d *diary) Load(ctx context.Context, keys []string) (context.Context, func(error)) {
	d.write("load", keys)
	return context.WithValue(ctx, spanKey{}, "span"), func(err error) { d.write("finish", err) }
}

func (d *diary) take() string {
	defer func() { d.lines = nil }()
	return strings.Join(d.lines, " ")
}

func TestTheObserverHearsEachOutcomeOnceAndWrapsEachLoad(t *testing.T) {
	s, d := startServer(t, "* STALE 1h BACKOFF 1m LEASE 1h; id: IDRULE int"), new(diary)
	guard := s.guard(cacheguard.Options{Observer: d})
	heard := func(key string, load cacheguard.Loader[[]byte], opts ...cacheguard.Option) string {
		_, _ = guard.GetOrLoad(background, key, load, opts...)
		must(t, guard.Drain(background))
		return d.take()
	}
	inSpan := func(ctx context.Context, _ string) ([]byte, error) {
		equal(t, ctx.Value(spanKey{}), any("span"))
		return nil, cacheguard.ErrNotFound
	}
	broken := func(context.Context, string) ([]byte, error) { return nil, errors.New("broken") }

	equal(t, heard("absent", inSpan), "load[[absent]] finish[<nil>] read[absent load]")
	equal(t, heard("absent", nil), "read[absent null]")
	equal(t, heard("id:x", nil), "read[id:x rejected]")
	equal(t, heard("bad", broken), "load[[bad]] finish[broken]")
	equal(t, heard("bad", nil), "read[bad failed]")
	must(t, s.Set(background, "old", "v", time.Minute).Err())
	equal(t, heard("old", broken), "load[[old]] finish[broken] read[old stale]")
	s.lease("busy")
	equal(t, heard("busy", nil, cacheguard.WithTimeout(50*time.Millisecond)), "read[busy deadline]")

	must(t, guard.Set(background, "warm", nil))
	_, err := guard.GetOrLoadMany(background, []string{"a", "warm", "b"},
		func(context.Context, []string) (map[string][]byte, error) { return nil, nil })
	must(t, err)
	equal(t, d.take(), "load[[a b]] finish[<nil>] read[a load] read[warm hit] read[b load]")

	keep(t, s.guard(cacheguard.Options{Observer: d, LocalBytes: 1 << 20}), "warm", "")
	equal(t, strings.HasSuffix(d.take(), "read[warm local]"), true)
	must(t, s.ConfigSet(background, "min-replicas-to-write", "9").Err())
	equal(t, heard("cold", inSpan), "load[[cold]] finish[<nil>] read[cold fallback]")
}

func TestAnObserversPanicIsReportedAndChangesNoRead(t *testing.T) {
	for _, call := range []string{"read", "load", "finish"} {
		var reported []error
		guard, err := cacheguard.InMemory(cacheguard.Options{
			Observer: &diary{panicIn: call}, OnError: func(err error) { reported = append(reported, err) },
		})
		must(t, err)
		equal(t, get(t, guard, "k", returning("v")), "v")
		equal(t, fmt.Sprint(reported), "[cacheguard: the observer panicked: boom]")
		equal(t, get(t, guard, "k", returning("again")), "v")
	}
}
