package cacheguard

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"cacheguard/internal/read"
	"cacheguard/internal/wait"
)

type loadKey struct{}

// A load is one call of a loader, as the code inside it finds it in its context.
type load struct {
	guard   *Guard
	keys    []string
	parent  *load  // the load that waits for this one
	token   string // what reads inside it send as WITHIN
	hasSlot bool   // it runs in a fallback slot, its own or an enclosing load's
	// One place or slot runs one query at a time, so the reads inside take turns. Nil with neither.
	turns  wait.Semaphore
	inner  wait.Tasks // the loads that run in its place, and may outlast it
	ended  atomic.Bool
	passes atomic.Bool // its result is its own reader's alone, and no failure of the database

	mu    sync.Mutex
	tags  []string
	short bool // it used a value that is not good for more than a second
}

func (r *reader) newLoad(action read.Action, parent *load) *load {
	l := &load{guard: r.guard, keys: make([]string, len(action.Keys)), parent: parent, token: action.Within.Token}
	for i, k := range action.Keys {
		l.keys[i] = k.Name
	}
	if r.outer != nil {
		l.token, l.hasSlot = cmp.Or(l.token, r.outer.token), r.outer.hasSlot
	}
	if action.Within.Placed || (r.outer != nil && r.outer.turns != nil) {
		l.turns = make(wait.Semaphore, 1)
	}
	return l
}

// currentLoad gives nil for a context that has outlived its loader.
func currentLoad(ctx context.Context) *load {
	if l, _ := ctx.Value(loadKey{}).(*load); l != nil && !l.ended.Load() {
		return l
	}
	return nil
}

// nearest gives the innermost running load of g, from l outward.
func (l *load) nearest(g *Guard) *load {
	for ; l != nil && !l.ended.Load(); l = l.parent {
		if l.guard == g {
			return l
		}
	}
	return nil
}

// checkRecursion fails if l or a load around it is loading one of g's keys.
func (l *load) checkRecursion(g *Guard, keys []string) error {
	for l = l.nearest(g); l != nil; l = l.parent.nearest(g) {
		for _, key := range keys {
			if slices.Contains(l.keys, key) {
				return &RecursiveLoadError{key}
			}
		}
	}
	return nil
}

// lendPlace keeps l's place taken until the function that it returns is called.
func (l *load) lendPlace() (done func()) {
	if l == nil || l.turns == nil {
		return func() {}
	}
	return l.inner.Add(l.guard.options.MaxLoad)
}

func (l *load) awaitInner() {
	_ = l.inner.Wait(context.Background()) // each inner load counts for MaxLoad at most
}

func (l *load) inherit(tags []string, short bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tags = append(l.tags, tags...)
	l.short = l.short || short
}

func (l *load) inherited() (tags []string, short bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.tags), l.short
}

// AddTags, given a loader's context, adds tags to what that loader returns. With any other context
// it does nothing. A tag of more than 512 bytes fails the load.
func AddTags(ctx context.Context, tags ...string) {
	if l := currentLoad(ctx); l != nil {
		l.inherit(tags, false)
	}
}

// DontCache, given a loader's context, keeps that loader's value or error for its own caller:
// nothing is stored or shared, and no backoff starts. With any other context it does nothing.
func DontCache(ctx context.Context) {
	if l := currentLoad(ctx); l != nil {
		l.passes.Store(true)
	}
}
