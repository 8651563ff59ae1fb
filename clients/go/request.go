package cacheguard

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A source is a loader and a codec, without their type.
type source struct {
	// load gives the encoded rows. Its error may be a KeyErrors.
	load      func(ctx context.Context, keys []string) (map[string]string, error)
	unmarshal func(data []byte) (any, error)
}

// found is the answer for one key.
type found struct {
	value    any
	exists   bool
	rejected *RejectedError
	outcome  *uint64 // the field of Stats that it counts in
	local    bool    // it came from the local level
	tags     []string
	short    bool // what is built from it must not be fresh for more than a second
}

// A row is what a loader gave for one key.
type row struct {
	found
	data string
	err  error
}

// A request is what one read asks for, and what it has found.
type request struct {
	guard   *Guard
	keys    []string
	source  source
	options *callOptions
	look    *firstLook // if the one key's CG.READ was sent already
	arrived uint64
	parent  *load // the load whose loader makes this read, of any guard
	silence time.Duration

	viewBegan time.Time // zero with no age

	callerCtx context.Context // as it was given, and as the loader gets it
	// ctx ends when the reader has gone. It is replaced after each call of the loader.
	ctx   context.Context
	leave context.CancelFunc
	jobs  chan job

	// It has waited for a fallback load that it could not have, and waits for no other.
	loadsAlone atomic.Bool

	mu    sync.Mutex
	found map[string]found
	err   error // a key's error is returned once the other keys' tokens have been used
}

// read gives an answer for each key. All but the loader runs in a goroutine of its own, since
// go-redis may not heed the deadline, and since a token that comes late must be handed back.
func (g *Guard) read(
	ctx context.Context, keys []string, src source, options *callOptions, look *firstLook,
) (map[string]found, error) {
	r := &request{
		guard: g, keys: keys, source: src, options: options, look: look,
		parent: currentLoad(ctx), arrived: nextEvent(), viewBegan: viewOf(ctx, options.viewBegan),
		callerCtx: ctx, jobs: make(chan job),
	}
	if err := cmp.Or(g.checkOpen(ctx), r.parent.checkRecursion(g, keys)); err != nil {
		return nil, err
	}
	if r.parent != nil {
		// Whatever the answer, since the outer value may be built from a rejection or a failure.
		for _, key := range keys {
			r.parent.inherit(r.options.tagsOf(key), false)
		}
	}
	r.found = make(map[string]found, len(keys))
	deadline, _ := g.deadline(ctx, options, time.Now())
	if look != nil {
		deadline = look.deadline
	}
	r.ctx, r.leave = context.WithDeadline(ctx, deadline)
	defer func() { r.leave() }()
	r.silence = g.silence(r.timeLeft())

	r.serve(g.workers.start(newReadLoop(r).run))
	answers, err := r.result()
	panicked, hasPanicked := err.(*PanicError)
	if isOver(r.ctx) && (len(answers) < len(keys) || r.isCancelled()) {
		err = g.whyOver(r.ctx)
	}
	for _, f := range answers {
		switch {
		case !f.local:
			g.count(f.outcome)
		case f.exists:
			g.localValues.Inc()
		default:
			g.localNulls.Inc()
		}
		if r.parent != nil {
			r.parent.inherit(f.tags, f.short)
		}
	}
	if hasPanicked {
		panic(panicked)
	}
	return answers, err
}

func (r *request) isCancelled() bool { return r.callerCtx.Err() == context.Canceled }

func (r *request) timeLeft() time.Duration {
	deadline, _ := r.ctx.Deadline()
	return time.Until(deadline)
}

// outer gives the nearest load of this guard that still waits for this read.
func (r *request) outer() *load { return r.parent.nearest(r.guard) }

// args gives the options that CG.READ and CG.GET share.
func (r *request) args(key string) []any {
	args := r.options.gateArgs(key)
	if r.parent != nil {
		args = append(args, "META")
	}
	return args
}

func (r *request) result() (map[string]found, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.found), r.err
}

func (r *request) put(key string, f found) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.found[key] = f
}

func (r *request) forget(keys ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		delete(r.found, key)
	}
}

func (r *request) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, panicked := err.(*PanicError); panicked || r.err == nil {
		r.err = err
	}
}

func (r *request) hasFailed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err != nil
}

// missing gives those of the keys that have no answer yet.
func (r *request) missing(keys ...string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		_, ok := r.found[key]
		return ok
	})
}

func (r *request) decode(data string, exists bool) (f found, err error) {
	if f.exists = exists; exists {
		f.value, err = unmarshal(r.source.unmarshal, data)
	}
	return f, err
}
