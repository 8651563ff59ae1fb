package cacheguard

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

type loadKey struct{}

// A load is one call of a loader, as the code inside it finds it in its context.
type load struct {
	guard   *Guard
	keys    []string
	parent  *load  // the load that waits for this one
	token   string // what reads inside it send as WITHIN
	hasSlot bool   // it runs in a fallback slot, its own or an enclosing load's
	// One place or slot runs one query at a time, so the reads inside take turns.
	turns    semaphore
	inner    tasks // the loads that run in its place, and may outlast it
	verdicts tasks // see expectVerdict
	ended    atomic.Bool
	passes   atomic.Bool // its result is its own reader's alone, and no failure of the database

	mu        sync.Mutex
	tags      []string
	short     bool // it used a value that is not good for more than a second
	undecided int  // verdicts that have not come
}

func newLoad(g *Guard, keys []string, parent *load, token string, hasSlot bool) *load {
	l := &load{guard: g, keys: keys, parent: parent, token: token, hasSlot: hasSlot}
	if hasSlot || ceilings(token) > 0 {
		l.turns = make(semaphore, 1)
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
	return l.inner.add(l.guard.options.MaxLoad)
}

func (l *load) awaitPlace() {
	_ = l.inner.wait(context.Background()) // each inner load counts for MaxLoad at most
}

func (l *load) inherit(tags []string, short bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tags = append(l.tags, tags...)
	l.short = l.short || short
}

func (l *load) inheritedTags() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.tags)
}

// expectVerdict is for an inner value, which is used before its fill is answered. Only that answer
// tells whether it is short.
func (l *load) expectVerdict() (give func(short bool)) {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.undecided++
	done := l.verdicts.add(replyLimit)
	return func(short bool) {
		defer done()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.undecided--
		l.short = l.short || short
	}
}

// isShort counts a verdict that does not come in time as short.
func (l *load) isShort() bool {
	_ = l.verdicts.wait(context.Background()) // each counts for replyLimit at most
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.short || l.undecided > 0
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
