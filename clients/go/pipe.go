package cacheguard

import (
	"bufio"
	"context"
	"net"
	"sync"
)

// A pipe is a RESP3 connection that many goroutines share. Replies and pushes are handled one at a
// time, in the order in which the server sent them.
type pipe struct {
	conn     net.Conn
	hasWords chan struct{}

	mu       sync.Mutex
	unsent   []byte
	handlers []func(result) // one for each command that has no reply yet
	closed   bool
}

func newPipe(conn net.Conn) *pipe { return &pipe{conn: conn, hasWords: make(chan struct{}, 1)} }

// send does not block. handle is called once, with the reply or with the connection's end.
func (p *pipe) send(handle func(result), words ...string) {
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		handle(result{err: net.ErrClosed})
		return
	}
	p.unsent = appendCommand(p.unsent, words...)
	p.handlers = append(p.handlers, handle)
	p.mu.Unlock()
	select {
	case p.hasWords <- struct{}{}:
	default:
	}
}

// call waits for the reply, or for the connection's end.
func (p *pipe) call(words ...string) result {
	replies := make(chan result, 1)
	p.send(func(r result) { replies <- r }, words...)
	return <-replies
}

// run returns, with the connection closed, when it breaks or ctx ends.
func (p *pipe) run(ctx context.Context, onPush func(push)) {
	ctx, stop := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = p.conn.Close() }) // interrupts both loops
	go func() {
		defer stop()
		p.writeAll(ctx)
	}()
	p.readAll(onPush)
	stop()

	p.mu.Lock()
	handlers := p.handlers
	p.handlers, p.closed = nil, true
	p.mu.Unlock()
	for _, handle := range handlers {
		handle(result{err: net.ErrClosed})
	}
}

// writeAll writes together the commands that came during the last write.
func (p *pipe) writeAll(ctx context.Context) {
	var batch []byte
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.hasWords:
		}
		p.mu.Lock()
		batch, p.unsent = p.unsent, batch[:0]
		p.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		if _, err := p.conn.Write(batch); err != nil {
			return
		}
	}
}

func (p *pipe) readAll(onPush func(push)) {
	for in := bufio.NewReaderSize(p.conn, 32<<10); ; {
		value, err := readValue(in)
		if err != nil {
			return
		}
		if message, ok := value.(push); ok {
			onPush(message)
			continue
		}
		p.mu.Lock()
		if len(p.handlers) == 0 { // such as the error with which a server turns a client away
			p.mu.Unlock()
			return
		}
		handle := p.handlers[0]
		p.handlers[0], p.handlers = nil, p.handlers[1:]
		p.mu.Unlock()
		if refusal, ok := value.(replyError); ok {
			handle(result{err: refusal})
		} else {
			handle(result{reply: value})
		}
	}
}
