package cacheguard

import (
	"cmp"
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"time"

	"cacheguard/internal/read"
	"cacheguard/internal/wait"
)

// A row is what a loader gave for one key.
type row struct {
	read.Answer
	data string
	err  error
}

// loaded is how a call of a loader ended.
type loaded struct {
	rows []row // one for each key, with err if the whole call failed
	err  error
	// The context's state is noted at once, since a caller may cancel it as soon as it returns.
	cancelled bool
	passes    bool
	short     bool
}

// wasCancelled tells whether a row's error is no fault of the database.
func (l loaded) wasCancelled(err error) bool { return l.cancelled || errors.Is(err, context.Canceled) }

var errGoexit = errors.New("cacheguard: the loader's goroutine exited")

// callLoader calls take after a panic or runtime.Goexit too, so that the tokens are ended.
func (r *reader) callLoader(ctx context.Context, l *load, take func(loaded)) {
	result := loaded{err: errGoexit}
	inLoad, finishSpan := r.guard.observeLoad(ctx, l.keys)
	r.guard.misses.Loads.Add(1)
	defer func() {
		r.guard.misses.Loads.Add(-1)
		l.ended.Store(true)
		if value := recover(); value != nil {
			result.err = &PanicError{value, debug.Stack()}
		}
		var tags []string
		if tags, result.short = l.inherited(); result.err == nil {
			result.err = cmp.Or(checkTags(tags), r.decodeRows(l, result.rows, tags))
		}
		finishSpan(result.err)
		result.cancelled, result.passes = wait.IsOver(ctx), l.passes.Load()
		if result.err != nil {
			result.rows = slices.Repeat([]row{{err: result.err}}, len(l.keys))
			if !result.wasCancelled(result.err) {
				r.guard.counters.loadErrors.Inc()
			}
		}
		take(result)
	}()
	inLoad = context.WithValue(ContextWithView(inLoad, r.viewBegan), loadKey{}, l)
	result.rows, result.err = r.source.load(inLoad, l.keys)
}

// decodeRows gives this reader what the others will get.
func (r *reader) decodeRows(l *load, rows []row, tags []string) (err error) {
	for i := range rows {
		row := &rows[i]
		if row.Tags = append(r.options.tagsOf(l.keys[i]), tags...); row.Exists {
			if row.Value, err = r.source.decode(row.data); err != nil {
				l.passes.Store(true)
				return err
			}
		}
	}
	return nil
}

// loadInCaller runs the loader for these keys, and tells the rules what came of it before take does
// the rest. The loader's time does not count toward the read's timeout.
func (r *reader) loadInCaller(l *load, keys []*read.Key, outcome read.Outcome, take func(loaded)) {
	began := wait.Clock()
	r.callLoader(r.ctx, l, func(result loaded) {
		r.deadline = r.deadline.Add(wait.Clock() - began)
		if limit, has := r.ctx.Deadline(); has && limit.Before(r.deadline) {
			r.deadline = limit
		}
		r.panicked, _ = result.err.(*PanicError)
		if result.passes && r.parent != nil {
			r.parent.inherit(nil, true)
		}
		heard := r.ctx.Err() == context.Canceled
		for i, row := range result.rows {
			if row.err == nil {
				r.rules.Loaded(keys[i], row.Answer, outcome)
			} else if r.rules.LoadFailed(keys[i], row.err, result.passes || r.panicked != nil) {
				heard = true
			}
		}
		if take(result); !heard {
			r.guard.reportFailures(result)
		}
	})
}

// reportFailures is for a refresh, whose errors no reader gets.
func (g *Guard) reportFailures(result loaded) {
	for _, row := range result.rows {
		if row.err != nil {
			g.options.OnError(row.err)
		}
		if result.err != nil { // every row has the same
			return
		}
	}
}

// loadNow loads under the read's leases. A key with an old value keeps it if the database fails.
func (r *reader) loadNow(action read.Action) {
	if slices.ContainsFunc(action.Keys, func(k *read.Key) bool { return k.Outcome != read.None }) {
		r.guard.counters.refreshes.Inc()
	}
	l, returnPlace := r.newLoad(action, r.parent), r.outer.lendPlace()
	r.loadInCaller(l, action.Keys, read.Loaded, func(result loaded) {
		var lasts []bool
		if inner := l.inner.Busy(); inner == nil {
			returnPlace()
			lasts = r.fill(r.ctx, action.Leases, result, min(fillWait, time.Until(r.deadline)/2))
		} else {
			// Loads inside it have outlasted it, and still need its place.
			r.guard.background.Go(replyLimit, func() {
				<-inner
				returnPlace()
				r.fill(context.Background(), action.Leases, result, replyLimit)
			})
		}
		for i, k := range action.Keys {
			k.Short = lasts == nil || !lasts[i]
		}
	})
}

// refreshLater loads with the reader's values, and without its deadline or cancellation.
func (r *reader) refreshLater(action read.Action) {
	g, l := r.guard, r.newLoad(action, nil)
	if !g.refreshes.TryAcquire() {
		g.release(r.ctx, action.Leases, 0)
		return
	}
	g.counters.refreshes.Inc()
	unclaimed, done := make(wait.Semaphore, 1), make(chan struct{})
	go g.options.RunRefresh(context.WithoutCancel(r.ctx), func(ctx context.Context) {
		if !unclaimed.TryAcquire() {
			return
		}
		defer close(done)
		var result loaded
		// A goroutine of its own, so that runtime.Goexit ends none of the application's.
		<-wait.Go(func() { r.callLoader(ctx, l, func(got loaded) { result = got }) })
		g.reportFailures(result)
		l.awaitInner()
		r.fill(context.WithoutCancel(ctx), action.Leases, result, replyLimit)
	})
	g.background.Go(g.options.MaxLoad+replyLimit, func() {
		defer g.refreshes.Release()
		if wait.For(context.Background(), g.options.MaxLoad, done); unclaimed.TryAcquire() {
			g.release(context.Background(), action.Leases, 0) // RunRefresh has dropped it
		}
	})
}
