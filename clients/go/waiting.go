package cacheguard

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	longestWait     = time.Hour
	pauseAfterError = 50 * time.Millisecond
	// A fill from this process answers the line's WAIT a moment later, which saves its connection.
	answerGrace = 100 * time.Millisecond
)

// waiting waits for busy keys in the server. The readers of one key form a line, which sends one
// CG.GET ... WAIT at a time for all of them. Each has passed the gates with a CG.GET of its own.
type waiting struct {
	guard       *Guard
	connections *connections

	mu    sync.Mutex // also guards the lines
	lines map[string]*line
}

type waiter struct {
	arrived  uint64 // the event at which its call began
	deadline time.Time
	args     []any       // its options for CG.GET
	reply    chan *reply // gets one; nil means that the reader should ask again
}

type reply struct {
	answer
	asked uint64    // the event at which the CG.GET was sent
	conn  *borrowed // comes with a token, which is bound to it
}

type line struct {
	*waiting
	key       string
	ctx       context.Context
	stop      context.CancelFunc
	waiters   []*waiter
	connected bool
	tokens    int
}

func (w *waiting) newLine(key string) *line {
	ctx, stop := context.WithCancel(w.guard.lifetime)
	return &line{waiting: w, key: key, ctx: ctx, stop: stop}
}

// wait gives nil if the reader should ask again, or if ctx has ended.
func (w *waiting) wait(ctx context.Context, key string, reader *waiter) *reply {
	w.mu.Lock()
	l := w.lines[key]
	if l == nil {
		l = w.newLine(key)
		w.lines[key] = l
		go l.run(nil)
	}
	l.waiters = append(l.waiters, reader)
	w.mu.Unlock()
	return l.await(ctx, reader)
}

// waitAlone is for a nested read, since those ahead of it may be waiting for its outer load's place.
func (w *waiting) waitAlone(
	ctx context.Context, key string, reader *waiter, pause time.Duration,
) *reply {
	conn, err := w.connections.borrow(ctx, w.guard.fullKey(key), false)
	if err != nil {
		waitAtMost(pause, ctx.Done())
		return nil
	}
	l := w.newLine(key)
	l.waiters = []*waiter{reader}
	go l.run(conn)
	return l.await(ctx, reader)
}

// share says that this process's load has ended, with its value if the readers may have that.
func (w *waiting) share(key string, r *reply) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := w.lines[key]
	if l == nil {
		return
	}
	if r != nil {
		l.answerEarlier(*r)
	}
	if !l.connected {
		// The rest need not stay in the queue for a connection: the load has ended.
		l.answer(nil, everyone)
		l.stop()
	} else if len(l.waiters) == 0 {
		time.AfterFunc(answerGrace, l.stop)
	}
}

func (l *line) await(ctx context.Context, reader *waiter) *reply {
	select {
	case r := <-reader.reply:
		return r
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.answer(nil, only(reader)); len(l.waiters) == 0 {
		l.stop()
	}
	return <-reader.reply
}

func (l *line) run(conn *borrowed) {
	defer l.stop()
	err := l.serve(conn)
	if err != nil && l.ctx.Err() == nil {
		if !isTemporary(err) {
			l.guard.options.OnError(err)
		}
		// The application's client follows redirections and reports what is wrong.
		waitAtMost(pauseAfterError, l.ctx.Done())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answer(nil, everyone)
}

func (l *line) serve(conn *borrowed) error {
	defer func() { conn.giveBack() }()
	g := l.guard
	for l.hasWaiters() {
		var queued time.Duration
		if conn == nil {
			var err error
			if conn, queued, err = l.connect(); err != nil {
				return err
			}
		}
		first, words := l.question(queued)
		if first == nil || g.breaker(l.key).isOpen() {
			return nil
		}

		asked := nextEvent()
		g.count(&g.stats.Waits)
		stopWatching := l.watchServer()
		a, err := conn.do(l.ctx, words).answer()
		stopWatching()
		if err != nil {
			return err
		}
		r := reply{answer: a, asked: asked}
		if a.hasToken() {
			conn.leaveSet()
			r.conn, conn = conn, nil
		}
		l.deliver(r, first)
		if a.status == statusBusy && l.hasWaiters() {
			waitAtMost(a.pause(), l.ctx.Done())
		}
	}
	return nil
}

func (l *line) connect() (conn *borrowed, queued time.Duration, err error) {
	key := l.guard.fullKey(l.key)
	conn, err = l.connections.borrow(l.ctx, key, false)
	if errors.Is(err, errNoneFree) {
		since := time.Now()
		conn, err = l.connections.borrow(l.ctx, key, true)
		queued = time.Since(since)
	}
	return conn, queued, err
}

func (l *line) hasWaiters() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.waiters) > 0
}

// question gives the next CG.GET, and the waiter whose options it has.
func (l *line) question(queued time.Duration) (*waiter, []any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiters) == 0 {
		return nil, nil
	}
	l.connected = true
	// One long wait, because a new one would go to the back of the server's queue.
	last := slices.MaxFunc(l.waiters, func(a, b *waiter) int { return a.deadline.Compare(b.deadline) })
	wait := max(1, millis(min(time.Until(last.deadline), longestWait)))
	words := append([]any{"CG.GET", l.guard.fullKey(l.key), "BOUND", "WAIT", wait}, l.waiters[0].args...)
	if queued > 0 {
		// The server sheds by how long a reader has waited in all.
		words = append(words, "WAITED", millis(queued))
	}
	return l.waiters[0], words
}

func (l *line) deliver(r reply, asker *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case r.hasToken() && len(l.waiters) == 0:
		l.guard.release(lease{key: l.key, token: r.detail, conn: r.conn})
	case r.hasToken():
		l.connected = false
		l.answer(&r, only(l.waiters[0]))
		// After CG.PASS there is a token for everyone, and none needs a connection of its own.
		if l.tokens++; l.tokens > 1 && ceilings(r.detail) == 0 {
			l.answer(nil, everyone)
		}
	case r.status == statusReject:
		l.answer(&r, only(asker))
	case r.status != statusBusy:
		l.answerEarlier(r)
	}
}

// watchServer asks whether the server is alive, if readers could fall back: a frozen server looks
// like a long wait.
func (l *line) watchServer() (stop func()) {
	g := l.guard
	if g.options.FallbackLoads == 0 {
		return func() {}
	}
	ctx, stop := context.WithCancel(l.ctx)
	go func() {
		timeout := g.options.BreakerTimeout
		for waitAtMost(timeout/2, ctx.Done()); ctx.Err() == nil; waitAtMost(timeout/2, ctx.Done()) {
			r := g.sendOne(ctx, command{name: "EXISTS", key: l.key}, sending{silence: timeout})
			if isDown(r.err) && ctx.Err() == nil {
				l.stop()
			}
		}
	}()
	return stop
}

// answerEarlier leaves out the readers that came after the question, since they may have seen a
// write that the answer has missed. It needs the lock.
func (l *line) answerEarlier(r reply) {
	l.answer(&r, func(w *waiter) bool { return w.arrived < r.asked })
}

// answer needs the lock. A line that has emptied takes no more readers.
func (l *line) answer(r *reply, chosen func(*waiter) bool) {
	l.waiters = slices.DeleteFunc(l.waiters, func(w *waiter) bool {
		if !chosen(w) {
			return false
		}
		w.reply <- r
		return true
	})
	if len(l.waiters) == 0 && l.lines[l.key] == l {
		delete(l.lines, l.key)
	}
}

func everyone(*waiter) bool { return true }

func only(reader *waiter) func(*waiter) bool {
	return func(w *waiter) bool { return w == reader }
}
