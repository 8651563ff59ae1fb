package cacheguard

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// The server's default BACKOFF.
const fallbackRetryAfter = 100 * time.Millisecond

// fallback loads with no lease, while Redis is down or refuses writes. Nothing is stored.
type fallback struct {
	slots semaphore // nil without FallbackLoads, and then only one load per key holds

	mu      sync.Mutex
	running map[string]chan struct{} // the one load of each key
	readers map[string]map[*request]bool
}

func newFallback(limit int) *fallback {
	f := &fallback{running: map[string]chan struct{}{}, readers: map[string]map[*request]bool{}}
	if limit > 0 {
		f.slots = make(semaphore, limit)
	}
	return f
}

func (f *fallback) read(r *request, keys []string) {
	defer f.register(r, keys)()
	for !r.hasFailed() && !isOver(r.ctx) {
		f.mu.Lock()
		missing := r.missing(keys...)
		var running chan struct{}
		if len(missing) > 0 && len(f.free(r, missing)) == 0 {
			running = f.running[missing[0]]
		}
		f.mu.Unlock()

		switch {
		case len(missing) == 0:
			return
		case running == nil:
			f.loadInSlot(r, missing)
		default:
			select {
			case <-running:
			case <-r.ctx.Done():
			}
		}
	}
}

func (f *fallback) register(r *request, keys []string) (remove func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, key := range keys {
		if f.readers[key] == nil {
			f.readers[key] = map[*request]bool{}
		}
		f.readers[key][r] = true
	}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, key := range keys {
			if delete(f.readers[key], r); len(f.readers[key]) == 0 {
				delete(f.readers, key)
			}
		}
	}
}

// free needs the lock.
func (f *fallback) free(r *request, keys []string) []string {
	if r.loadsAlone.Load() {
		return keys
	}
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return f.running[key] != nil })
}

// loadInSlot claims keys only with a slot in hand, or a nested read could wait for its own slot.
func (f *fallback) loadInSlot(r *request, keys []string) {
	g, outer := r.guard, r.outer()
	slots, token := f.slots, ""
	if outer != nil {
		if token = outer.token; outer.hasSlot {
			slots = nil
		}
	}
	if slots.acquire(r.ctx) != nil {
		return
	}
	keys, unclaim := f.claim(r, keys)
	if len(keys) == 0 {
		slots.release()
		return
	}

	l := newLoad(g, keys, r.parent, token, f.slots != nil)
	returnPlace := outer.lendPlace()
	end := sync.OnceFunc(func() {
		unclaim()
		go func() {
			l.awaitPlace()
			slots.release()
			returnPlace()
		}()
	})
	defer end()
	defer time.AfterFunc(g.options.MaxLoad, end).Stop()

	started := nextEvent()
	r.loadInCaller(l, func(rows map[string]row, err error) {
		for _, key := range keys {
			row := rows[key]
			row.outcome, row.short = &g.stats.Fallbacks, true
			if row.err = cmp.Or(err, row.err); row.err == nil {
				r.put(key, row.found)
			} else {
				r.fail(row.err)
			}
			// After a cancelled load, another reader loads.
			if row.err != nil && wasCancelled(r.callerCtx, row.err) {
				continue
			}
			for _, reader := range f.readersOf(key) {
				switch {
				case reader == r || reader.loadsAlone.Load():
				case l.passes.Load() || !r.viewBegan.IsZero():
					reader.loadsAlone.Store(true)
				// A load that began before a reader came may have missed a write that it has seen.
				case reader.arrived < started:
					reader.takeShared(key, row)
				}
			}
		}
	})
}

func (f *fallback) claim(r *request, wanted []string) (keys []string, unclaim func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	keys = f.free(r, r.missing(wanted...))
	if len(keys) == 0 || r.hasFailed() || isOver(r.ctx) {
		return nil, nil
	}
	running := make(chan struct{})
	claimed := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return f.running[key] != nil })
	for _, key := range claimed {
		f.running[key] = running
	}
	return keys, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, key := range claimed {
			delete(f.running, key)
		}
		close(running)
	}
}

func (f *fallback) readersOf(key string) []*request {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.readers[key]))
}

func (r *request) takeShared(key string, loaded row) {
	if len(r.missing(key)) == 0 || r.hasFailed() {
		return
	}
	if loaded.err != nil {
		r.guard.count(&r.guard.stats.Failed)
		r.fail(&LoadFailedError{key, fallbackRetryAfter})
	} else if f, err := r.decode(loaded.data, loaded.exists); err != nil {
		r.fail(err)
	} else {
		loaded.value = f.value
		r.put(key, loaded.found)
	}
}
