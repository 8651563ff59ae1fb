package cacheguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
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

	ctx        context.Context // ends when the reader has gone
	loadCtx    context.Context // ends only if the reader is cancelled
	cancelLoad context.CancelFunc

	mu        sync.Mutex
	found     map[string]found
	err       error // a key's error is returned once the other keys' tokens have been used
	hasLoaded bool
}

// read gives an answer for each key. The work is in a goroutine of its own, since go-redis and
// loaders may not heed the deadline, and since a token that comes late must be handed back.
func (g *Guard) read(
	ctx context.Context, keys []string, src source, options *callOptions, look *firstLook,
) (map[string]found, error) {
	r := &request{
		guard: g, keys: keys, source: src, options: options, look: look,
		parent: currentLoad(ctx), arrived: nextEvent(),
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
	var leave context.CancelFunc
	if look != nil {
		r.ctx, leave = context.WithDeadline(ctx, look.deadline)
	} else {
		r.ctx, leave = g.withDeadline(ctx)
	}
	defer leave()
	r.loadCtx, r.cancelLoad = context.WithCancel(context.WithoutCancel(ctx))
	r.silence = g.silence(r.timeLeft())

	done := g.workers.start(newReadLoop(r).run)
	select {
	case <-done:
	case <-r.ctx.Done():
	}
	answers, err := r.result()
	if isOver(r.ctx) {
		if errors.Is(r.ctx.Err(), context.Canceled) {
			r.cancelLoad()
		}
		if len(answers) < len(keys) || r.loadCtx.Err() != nil {
			err = g.whyOver(r.ctx)
		}
		r.detach(done, err)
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
	if panicked, ok := err.(*PanicError); ok {
		panic(panicked)
	}
	return answers, err
}

// detach lets the work go on after its reader has returned with the error returned.
func (r *request) detach(done <-chan struct{}, returned error) {
	r.mu.Lock()
	hasLoaded := r.hasLoaded
	r.mu.Unlock()
	limit := replyLimit
	if hasLoaded {
		limit += r.guard.options.MaxLoad
	}
	r.guard.background.start(limit, func() {
		<-done
		_, err := r.result()
		_, panicked := err.(*PanicError)
		unheard := err != nil && !errors.Is(returned, err)
		if unheard && (panicked || (hasLoaded && r.loadCtx.Err() == nil)) {
			r.guard.options.OnError(err)
		}
	})
}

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

// mayLoad tells whether the reader is still there, and if so notes that a load starts.
func (r *request) mayLoad() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if isOver(r.ctx) {
		return false
	}
	r.hasLoaded = true
	return true
}

func (r *request) decode(data string, exists bool) (f found, err error) {
	if f.exists = exists; exists {
		f.value, err = unmarshal(r.source.unmarshal, data)
	}
	return f, err
}

// callLoader gives a row for each of the load's keys, or an error for them all.
func (r *request) callLoader(ctx context.Context, l *load) (rows map[string]row, err error) {
	var encoded map[string]string
	// Its own goroutine, so that the tokens are ended even after runtime.Goexit.
	err = errors.New("cacheguard: the loader's goroutine exited")
	<-start(func() {
		defer l.ended.Store(true)
		defer func() {
			if value := recover(); value != nil {
				err = &PanicError{value, debug.Stack()}
			}
		}()
		encoded, err = r.source.load(context.WithValue(ctx, loadKey{}, l), slices.Clone(l.keys))
	})
	if failed, ok := err.(KeyErrors); ok || err == nil {
		rows, err = r.toRows(l, encoded, failed)
	}
	if err != nil && !wasCancelled(ctx, err) {
		r.guard.count(&r.guard.stats.LoadErrors)
	}
	return rows, err
}

func (r *request) toRows(
	l *load, encoded map[string]string, failed KeyErrors,
) (map[string]row, error) {
	tags := l.inheritedTags()
	if err := checkTags(tags); err != nil {
		return nil, err
	}
	rows := make(map[string]row, len(l.keys))
	for _, key := range l.keys {
		if err := failed[key]; err != nil && !errors.Is(err, ErrNotFound) {
			rows[key] = row{err: err}
			continue
		}
		// This reader gets what the others will get.
		data, exists := encoded[key]
		f, err := r.decode(data, exists)
		if err != nil {
			return nil, err
		}
		f.tags = append(r.options.tagsOf(key), tags...)
		rows[key] = row{found: f, data: data}
	}
	returned := failed.keys()
	for key := range encoded {
		returned = append(returned, key)
	}
	for _, key := range returned {
		// Rows filed under the wrong names would all be cached as absent.
		if _, ok := rows[key]; !ok {
			return nil, fmt.Errorf("cacheguard: the loader returned %q, not one of its keys", key)
		}
	}
	return rows, nil
}

// wasCancelled tells whether a loader's error is no fault of the database.
func wasCancelled(ctx context.Context, err error) bool {
	return ctx.Err() != nil || errors.Is(err, context.Canceled)
}
