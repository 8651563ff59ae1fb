package cacheguard

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Short of the minutes after which firewalls drop a quiet connection and tell neither end.
const idleLimit = 30 * time.Second

var errNoneFree = errors.New("cacheguard: no connection is free")

// connections are the guard's own, for the commands that block. At most limit are lent for each
// primary, in the order asked.
type connections struct {
	backend backend
	limit   int

	mu        sync.Mutex
	primaries map[string]*primaryConnections
	closed    bool
}

type primaryConnections struct {
	permits semaphore
	idle    map[connection]*time.Timer
}

func newConnections(backend backend, limit int) *connections {
	return &connections{backend: backend, limit: limit, primaries: map[string]*primaryConnections{}}
}

func (c *connections) primary(fullKey string) *primaryConnections {
	name := c.backend.primary(fullKey)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.primaries[name] == nil {
		c.primaries[name] = &primaryConnections{make(semaphore, c.limit), map[connection]*time.Timer{}}
	}
	return c.primaries[name]
}

// borrow queues for a connection if it may, and otherwise fails with errNoneFree.
func (c *connections) borrow(ctx context.Context, fullKey string, mayQueue bool) (*borrowed, error) {
	p := c.primary(fullKey)
	if !p.permits.tryAcquire() {
		if !mayQueue {
			return nil, errNoneFree
		}
		if err := p.permits.acquire(ctx); err != nil {
			return nil, err
		}
		if p != c.primary(fullKey) { // the key has moved meanwhile
			p.permits.release()
			return c.borrow(ctx, fullKey, mayQueue)
		}
	}
	b := &borrowed{owner: c, primary: p, leaveSet: sync.OnceFunc(p.permits.release)}
	if b.conn = c.takeIdle(p); b.conn != nil {
		b.reused = true
		return b, nil
	}
	var err error
	if b.conn, err = c.backend.connect(ctx, fullKey); err != nil {
		b.leaveSet()
		return nil, err
	}
	return b, nil
}

func (c *connections) takeIdle(p *primaryConnections) connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	for conn, timer := range p.idle {
		timer.Stop()
		delete(p.idle, conn)
		if conn.reusable() {
			return conn
		}
		conn.close()
	}
	return nil
}

func (c *connections) keepIdle(p *primaryConnections, conn connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || len(p.idle) >= c.limit {
		conn.close()
		return
	}
	p.idle[conn] = time.AfterFunc(idleLimit, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if p.idle[conn] != nil {
			delete(p.idle, conn)
			conn.close()
		}
	})
}

// closeIdle needs the owner's lock.
func (p *primaryConnections) closeIdle() {
	for conn, timer := range p.idle {
		timer.Stop()
		conn.close()
	}
	clear(p.idle)
}

// close leaves the connections that are out to be closed when they are given back.
func (c *connections) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, p := range c.primaries {
		p.closeIdle()
	}
}

// A borrowed connection is ended by giveBack or close. Both do nothing to a nil one.
type borrowed struct {
	owner   *connections
	primary *primaryConnections
	conn    connection
	// reused says that it has been idle, so the server may have closed it.
	reused bool
	// leaveSet stops it counting toward the limit, and leaves it open.
	leaveSet func()
	ended    sync.Once
}

// do closes the connection if the command fails or the context ends.
func (b *borrowed) do(ctx context.Context, words []any) result {
	stop := context.AfterFunc(ctx, b.close)
	r := b.conn.do(ctx, words)
	if !stop() {
		return result{err: ctx.Err()}
	}
	if r.err != nil {
		// Whatever broke this one has probably broken the others.
		b.owner.mu.Lock()
		b.primary.closeIdle()
		b.owner.mu.Unlock()
		b.close()
	}
	return result{r.reply, explain(r.err)}
}

func (b *borrowed) giveBack() {
	if b != nil {
		b.ended.Do(func() { b.owner.keepIdle(b.primary, b.conn) })
		b.leaveSet()
	}
}

func (b *borrowed) close() {
	if b != nil {
		b.ended.Do(b.conn.close)
		b.leaveSet()
	}
}
