package cacheguard

import (
	"context"
	"errors"
	"sync"
	"time"
)

// A reader that has its value waits this long for the fill, so that its next read is a hit.
const fillWait = time.Second

// loaded is how a call of a loader ended.
type loaded struct {
	rows      map[string]row
	err       error
	passes    bool
	cancelled bool
}

// newLoaded notes the context's state at once, since a caller may cancel it as soon as it returns.
func newLoaded(ctx context.Context, l *load, rows map[string]row, err error) loaded {
	return loaded{rows, err, l.passes.Load(), wasCancelled(ctx, err)}
}

// loadNow loads inside the read. A key with an old value keeps it if the database fails.
func (r *request) loadNow(leases []lease, outer *load) {
	g := r.guard
	l := newLoad(g, keysOf(leases), r.parent, leases[0].token, outer != nil && outer.hasSlot)
	returnPlace := outer.lendPlace()
	stopRenewing := g.keepRenewing(leases)
	var result loaded
	var giveVerdict func(short bool)
	if !r.loadInCaller(l, func(rows map[string]row, err error) {
		result = newLoaded(r.callerCtx, l, rows, err)
		giveVerdict = r.parent.expectVerdict()
		r.takeLoaded(l, result)
	}) {
		stopRenewing()
		waitAtMost(replyLimit, g.release(leases...))
		returnPlace()
		return
	}

	done := g.background.add(replyLimit)
	filled := g.workers.start(func() {
		defer done()
		defer returnPlace()
		l.awaitPlace()
		short := l.isShort()
		stopRenewing()
		stored := r.finish(leases, result, short)
		if r.parent != nil {
			giveVerdict(r.anyIsShort(result.rows, stored, short))
		}
	})
	waitAtMost(min(fillWait, r.timeLeft()/2), filled)
}

func (r *request) takeLoaded(l *load, result loaded) {
	g := r.guard
	if len(r.missing(l.keys...)) < len(l.keys) {
		g.count(&g.stats.Refreshes)
	}
	fail := func(err error, keys ...string) {
		if _, panicked := err.(*PanicError); panicked || result.passes {
			r.forget(keys...)
		}
		if len(r.missing(keys...)) > 0 {
			r.fail(err)
		} else if !r.isCancelled() {
			g.options.OnError(err)
		}
	}
	if result.err != nil {
		fail(result.err, l.keys...)
		return
	}
	for _, key := range l.keys {
		if row := result.rows[key]; row.err != nil {
			fail(row.err, key)
		} else {
			row.outcome = &g.stats.Loads
			r.put(key, row.found)
		}
	}
}

// anyIsShort asks the server, since the policy or a HOLD may have given less than a second.
func (r *request) anyIsShort(rows map[string]row, stored map[string]bool, filledShort bool) bool {
	var cmds []command
	for key, row := range rows {
		if row.err != nil {
			continue
		}
		if filledShort || !stored[key] {
			return true
		}
		cmds = append(cmds, command{"CG.READ", key, r.args(key)})
	}
	for _, result := range r.guard.send(context.WithoutCancel(r.callerCtx), cmds, sending{}) {
		if a, err := result.answer(); err != nil || a.isShort() {
			return true
		}
	}
	return false
}

// refreshLater loads with the reader's values, and without its deadline or cancellation.
func (r *request) refreshLater(leases []lease) {
	g := r.guard
	if !g.refreshes.tryAcquire() {
		g.release(leases...)
		return
	}
	g.count(&g.stats.Refreshes)
	stopRenewing := g.keepRenewing(leases)
	var once sync.Once
	done := make(chan struct{})
	claim := func() (first bool) {
		once.Do(func() { first = true })
		return first
	}

	go g.options.RunRefresh(context.WithoutCancel(r.callerCtx), func(ctx context.Context) {
		if !claim() {
			return
		}
		defer close(done)
		l := newLoad(g, keysOf(leases), nil, leases[0].token, false)
		var result loaded
		// A goroutine of its own, so that runtime.Goexit ends none of the application's.
		<-start(func() {
			r.callLoader(ctx, l, func(rows map[string]row, err error) {
				result = newLoaded(ctx, l, rows, err)
			})
		})
		if result.err != nil {
			g.options.OnError(result.err)
		}
		for _, row := range result.rows {
			if row.err != nil {
				g.options.OnError(row.err)
			}
		}
		l.awaitPlace()
		short := l.isShort()
		stopRenewing()
		waitAtMost(replyLimit, start(func() { r.finish(leases, result, short) }))
	})
	g.background.start(g.options.MaxLoad+replyLimit, func() {
		defer g.refreshes.release()
		waitAtMost(g.options.MaxLoad, done)
		if claim() { // RunRefresh has dropped it
			stopRenewing()
			g.release(leases...)
		}
	})
}

// finish ends the tokens as the loader's result says, and gives the keys that were stored.
func (r *request) finish(leases []lease, result loaded, short bool) map[string]bool {
	share := sync.OnceFunc(func() {
		for _, l := range leases {
			switch row, ok := result.rows[l.key]; {
			case !result.passes && (!ok || row.err != nil):
			case result.passes || l.age != nil: // only the server knows what an old view has missed
				r.guard.waiting.share(l.key, nil)
			default:
				r.guard.waiting.share(l.key, &reply{answer: row.answer(), asked: l.asked})
			}
		}
	})
	defer share()
	defer time.AfterFunc(fillWait, share).Stop()

	accepted := r.guard.end(context.WithoutCancel(r.callerCtx), leases, func(l lease) command {
		row, ok := result.rows[l.key]
		switch {
		case result.passes:
			return l.command("CG.PASS")
		case ok && row.err == nil:
			return l.fill(row, r.options.ttl, short)
		case result.cancelled || errors.Is(row.err, context.Canceled):
			return l.command("CG.RELEASE")
		default:
			return l.command("CG.FAIL")
		}
	})
	if result.passes {
		return nil
	}
	return accepted
}

func (r row) answer() answer {
	if !r.exists {
		return answer{status: statusNull}
	}
	return answer{status: statusHit, value: r.data, hasValue: true}
}
