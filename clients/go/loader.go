package cacheguard

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
)

// A job is what a read's loop asks the reader's own goroutine to run.
type job struct {
	run  func()
	done chan struct{}
}

// serve runs the loop's jobs, until the loop is done or the reader has gone.
func (r *request) serve(done <-chan struct{}) {
	for {
		select {
		case j := <-r.jobs:
			r.runUntimed(j)
		case <-done:
			return
		case <-r.ctx.Done():
			r.guard.background.start(replyLimit, func() { <-done })
			return
		}
	}
}

// runUntimed moves the read's timeout on by the time that the job takes.
func (r *request) runUntimed(j job) {
	left := r.timeLeft()
	defer func() {
		r.leave()
		r.ctx, r.leave = context.WithTimeout(r.callerCtx, left)
		close(j.done)
	}()
	j.run()
}

// loadInCaller does callLoader in the reader's goroutine. It is false if the reader has gone.
func (r *request) loadInCaller(l *load, take func(map[string]row, error)) bool {
	if isOver(r.ctx) {
		return false
	}
	j := job{done: make(chan struct{}), run: func() {
		r.callLoader(r.callerCtx, l, take)
		if l.passes.Load() && r.parent != nil {
			r.parent.inherit(nil, true)
		}
	}}
	select {
	case r.jobs <- j:
		<-j.done
		return true
	case <-r.ctx.Done():
		return false
	}
}

// callLoader gives take a row for each of the load's keys, or an error for them all. It does so
// after a panic or runtime.Goexit too, so that the tokens are ended.
func (r *request) callLoader(ctx context.Context, l *load, take func(map[string]row, error)) {
	var encoded map[string]string
	err := errors.New("cacheguard: the loader's goroutine exited")
	defer func() {
		l.ended.Store(true)
		if value := recover(); value != nil {
			err = &PanicError{value, debug.Stack()}
		}
		var rows map[string]row
		if failed, ok := err.(KeyErrors); ok || err == nil {
			rows, err = r.toRows(l, encoded, failed)
		}
		if err != nil && !wasCancelled(ctx, err) {
			r.guard.count(&r.guard.stats.LoadErrors)
		}
		take(rows, err)
	}()
	inLoad := context.WithValue(ContextWithView(ctx, r.viewBegan), loadKey{}, l)
	encoded, err = r.source.load(inLoad, slices.Clone(l.keys))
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
		if err := failed[key]; err != nil && !isNoRow(err) {
			rows[key] = row{err: err}
			continue
		}
		// This reader gets what the others will get.
		data, exists := encoded[key]
		f, err := r.decode(data, exists)
		if err != nil {
			l.passes.Store(true)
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
	return isOver(ctx) || errors.Is(err, context.Canceled)
}
