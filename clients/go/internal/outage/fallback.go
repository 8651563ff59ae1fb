package outage

import (
	"context"
	"sync"

	"cacheguard/internal/protocol"
	"cacheguard/internal/wait"
)

// A Fallback decides who loads with no lease: one reader for each key, and no more at once than it
// has slots. Nothing is stored, but a load's rows go to the readers that were there before it began.
type Fallback[Row any] struct {
	slots wait.Semaphore // nil for no limit

	mu     sync.Mutex
	keys   map[string]*wanted[Row]
	events uint64 // orders the loads' starts and ends, and the readers' arrivals
}

// wanted is a key that some readers need.
type wanted[Row any] struct {
	readers int
	running chan struct{} // closed when its load ends
	// When its last load with a row for others began, and when its last private one ended.
	shared, private uint64
	row             Row
}

// NewFallback takes 0 for no limit.
func NewFallback[Row any](slots int) *Fallback[Row] {
	f := &Fallback[Row]{keys: map[string]*wanted[Row]{}}
	if slots > 0 {
		f.slots = make(wait.Semaphore, slots)
	}
	return f
}

// A Reader is one read's part in the fallback.
type Reader[Row any] struct {
	*Fallback[Row]
	missing map[string]*wanted[Row]
	order   []string
	// A load that began before the reader came may have missed a write that the reader has seen.
	arrived uint64
	// It has waited for a load whose row it could not have, and waits for no other.
	loadsAlone bool
}

// Join must be followed by Leave.
func (f *Fallback[Row]) Join(keys []string) *Reader[Row] {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := &Reader[Row]{Fallback: f, missing: map[string]*wanted[Row]{}, order: keys, arrived: f.events}
	for _, key := range keys {
		if f.keys[key] == nil {
			f.keys[key] = new(wanted[Row])
		}
		f.keys[key].readers++
		r.missing[key] = f.keys[key]
	}
	return r
}

// Leave lets the rows go that no other reader needs.
func (r *Reader[Row]) Leave() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range r.order {
		if r.keys[key].readers--; r.keys[key].readers == 0 {
			delete(r.keys, key)
		}
	}
}

// Next gives take the rows of other readers' loads, until there are keys that this reader must load.
// It gives nil when no key is missing, or ctx has ended. A nested read may have its outer load's slot.
func (r *Reader[Row]) Next(ctx context.Context, hasSlot bool, take func(string, Row)) *Load[Row] {
	slots := r.slots
	if hasSlot {
		slots = nil
	}
	// Keys are claimed only with a slot in hand, or a nested read could wait for its own slot.
	for inHand := false; ; {
		gone := wait.IsOver(ctx)
		var load *Load[Row]
		r.mu.Lock()
		rows, free, running := r.look()
		if inHand && !gone && len(free) > 0 {
			load = r.claim(free)
		}
		r.mu.Unlock()
		if load != nil {
			load.FreeSlot = slots.Release
		} else if inHand {
			slots.Release()
		}
		for key, row := range rows {
			take(key, row)
		}
		if load != nil || len(r.missing) == 0 || gone {
			return load
		}
		if inHand = len(free) > 0 && slots.Acquire(ctx); len(free) == 0 {
			wait.For(ctx, protocol.MaxDuration, running)
		}
	}
}

// look sorts the missing keys: those with a row, those that it may load, and those being loaded.
// It needs the lock.
func (r *Reader[Row]) look() (rows map[string]Row, free []string, running chan struct{}) {
	rows = map[string]Row{}
	for _, key := range r.order {
		w := r.missing[key]
		if w == nil {
			continue
		}
		switch r.loadsAlone = r.loadsAlone || w.private > r.arrived; {
		case w.shared > r.arrived:
			rows[key] = w.row
			delete(r.missing, key)
		case w.running == nil || r.loadsAlone:
			free = append(free, key)
		default:
			running = w.running
		}
	}
	return rows, free, running
}

// claim needs the lock.
func (r *Reader[Row]) claim(keys []string) *Load[Row] {
	r.events++
	load := &Load[Row]{Keys: keys, fallback: r.Fallback, number: r.events, running: make(chan struct{})}
	for _, key := range keys {
		w := r.missing[key]
		if load.wanted = append(load.wanted, w); w.running == nil {
			w.running = load.running
		}
		delete(r.missing, key)
	}
	return load
}

// A Load is keys that one reader loads. It must call End and FreeSlot, once each.
type Load[Row any] struct {
	Keys     []string
	FreeSlot func()

	fallback *Fallback[Row]
	wanted   []*wanted[Row]
	number   uint64
	running  chan struct{}
}

// End lets the keys' other readers go on. A key that is not in rows is loaded again by one of them.
// After a private load, each of them loads for itself.
func (l *Load[Row]) End(rows map[string]Row, private bool) {
	l.fallback.mu.Lock()
	defer l.fallback.mu.Unlock()
	l.fallback.events++ // sets those who are here now apart from later readers
	for i, w := range l.wanted {
		if row, ok := rows[l.Keys[i]]; private {
			w.private = l.fallback.events
		} else if ok && l.number > w.shared {
			w.shared, w.row = l.number, row
		}
		if w.running == l.running {
			w.running = nil
		}
	}
	close(l.running)
}
