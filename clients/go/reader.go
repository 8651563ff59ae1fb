package cacheguard

import (
	"cmp"
	"context"
	"time"

	"cacheguard/internal/read"
	"cacheguard/internal/wait"
)

// A reader does, in its caller's goroutine, what the rules of a read ask for.
type reader struct {
	rules   read.Read
	guard   *Guard
	source  source
	options *callOptions

	ctx       context.Context // as the caller gave it, and as the loader gets it
	deadline  time.Time       // moves on by the time that the loader takes
	silence   time.Duration
	viewBegan time.Time // zero with no age

	parent *load // the load whose loader makes this read, of any guard
	outer  *load // the nearest one of this guard that still waits for it
	// notesMiss is true until the first reply of a read that counts toward a run of misses.
	notesMiss bool
	panicked  *PanicError
}

// read gives every key an outcome, or fails.
func (g *Guard) read(
	ctx context.Context, keys []string, src source, options *callOptions, first *firstLook,
) ([]read.Key, error) {
	parent, now := currentLoad(ctx), time.Now()
	if err := cmp.Or(g.checkOpen(ctx), parent.checkRecursion(g, keys)); err != nil {
		return nil, err
	}
	r := &reader{
		guard: g, source: src, options: options, ctx: ctx, deadline: g.deadline(ctx, options, now),
		viewBegan: viewOf(ctx, options.viewBegan), parent: parent, outer: parent.nearest(g),
		notesMiss: len(keys) == 1 && parent == nil,
	}
	if first != nil {
		r.deadline = first.deadline
	}
	r.silence = g.silence(r.deadline.Sub(now))
	r.rules.Begin(read.Config{
		Decode: src.decode, Cluster: g.isCluster, Nested: r.outer != nil,
		BackgroundRefresh: g.options.BackgroundRefresh,
	}, keys)
	for i := range keys {
		if k := &r.rules.Keys[i]; r.mayKeep(k.Name) {
			if e := g.local.Get(k.Name); e != nil {
				r.rules.FoundLocally(k, e.Value, e.Exists)
			}
		}
	}
	if first != nil {
		r.take(&question{Command: first.Command, key: r.rules.Next(false).Keys[0]})
	} else if r.notesMiss && g.misses.AreMany() {
		r.rules.SkipLook()
	}
	r.run()
	return r.rules.Keys, r.conclude()
}

func (r *reader) run() {
	g := r.guard
	for {
		if r.outer != nil && r.outer.ended.Load() {
			r.outer = nil
			r.rules.Unnest()
		}
		switch action := r.rules.Next(r.isGone()); action.Kind {
		case read.Done:
			return
		case read.Look:
			r.look(action.Keys)
		case read.TakeTurn:
			if turns := r.outer.turns; r.untilDeadline(turns.Acquire) {
				defer turns.Release()
			}
		case read.Ask:
			r.ask(action)
		case read.Wait:
			r.wait(action.Keys[0])
		case read.Pause:
			wait.Pause(r.ctx, min(action.Pause, time.Until(r.deadline)))
		case read.Delete:
			r.delete(action.Keys)
		case read.Release:
			g.release(r.ctx, action.Leases, r.silence)
		case read.Load:
			r.loadNow(action)
		case read.Refresh:
			r.refreshLater(action)
		case read.FallBack:
			r.fallBack(action.Keys)
		}
	}
}

// conclude counts the outcomes, and gives the read's error.
func (r *reader) conclude() (err error) {
	g, unanswered := r.guard, false
	for i := range r.rules.Keys {
		k := &r.rules.Keys[i]
		if k.Outcome == read.None {
			unanswered = true
		} else {
			g.count(r.ctx, k.Name, k.Outcome)
		}
		if err = cmp.Or(err, k.Err); err == nil && k.Outcome == read.Failed {
			err = &LoadFailedError{k.Name, k.RetryAfter}
		}
		if r.parent != nil {
			// Its given tags in any case, since the outer value may be built from a rejection or a failure.
			r.parent.inherit(append(r.options.tagsOf(k.Name), k.Tags...), k.Short)
		}
	}
	switch {
	case r.panicked != nil:
		panic(r.panicked)
	case r.ctx.Err() == context.Canceled || (unanswered && r.isOver()):
		err = g.whyOver(r.ctx)
	case unanswered && err == nil:
		err = ErrClosed
	}
	for i := 0; err == ErrDeadline && i < len(r.rules.Keys); i++ {
		if k := &r.rules.Keys[i]; k.Outcome == read.None {
			g.observeRead(r.ctx, k.Name, OutcomeDeadline)
		}
	}
	return err
}

func (r *reader) isOver() bool { return time.Until(r.deadline) <= 0 || wait.IsOver(r.ctx) }

func (r *reader) isGone() bool {
	return r.panicked != nil || r.isOver() || (r.guard.closing.Load() && r.guard.lifetime.Err() != nil)
}

func (r *reader) untilDeadline(block func(context.Context) bool) bool {
	ctx, cancel := context.WithDeadline(r.ctx, r.deadline)
	defer cancel()
	return block(ctx)
}

// mayKeep is false for a read that the server must check, or whose outer load needs its freshness.
func (r *reader) mayKeep(key string) bool {
	return r.guard.local != nil && r.parent == nil && r.options.mayBeLocal(key)
}
