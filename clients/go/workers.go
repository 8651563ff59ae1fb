package cacheguard

import (
	"context"
	"time"
)

// A worker ends at this age, so that a burst leaves none behind.
const workerAge = time.Second

// workers reuse goroutines, with no limit and no queue. A new goroutine must grow its stack several
// times to get through go-redis, which costs about as much as the command.
type workers struct {
	lifetime context.Context
	jobs     chan func()
}

// run does what the go statement does.
func (w workers) run(job func()) {
	select {
	case w.jobs <- job:
	default:
		go w.work(job)
	}
}

// start closes the channel when work has returned.
func (w workers) start(work func()) <-chan struct{} {
	done := make(chan struct{})
	w.run(func() {
		defer close(done)
		work()
	})
	return done
}

func (w workers) work(job func()) {
	ctx, cancel := context.WithTimeout(w.lifetime, workerAge)
	defer cancel()
	for {
		job()
		select {
		case job = <-w.jobs:
		case <-ctx.Done():
			return
		}
	}
}
