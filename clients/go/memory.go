package cacheguard

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	memoryTTL     = 5 * time.Minute
	memoryNullTTL = 30 * time.Second
	memoryLease   = 5 * time.Second
	memoryPauseMs = "10"
)

// memory answers the commands that the guard sends, as a server with no policies would.
type memory struct {
	mu      sync.Mutex
	entries map[string]memoryEntry
	flights map[string]*memoryFlight
}

type memoryEntry struct {
	value   any // a string, or nil for an absent row
	tags    []any
	expires time.Time
}

// A memoryFlight is a load under way.
type memoryFlight struct {
	token           string
	leaseEnd        time.Time
	invalidatedTags []any
	ended           chan struct{}
}

func newMemory() *memory {
	return &memory{entries: map[string]memoryEntry{}, flights: map[string]*memoryFlight{}}
}

func (m *memory) do(_ context.Context, cmds []command, _ bool) []result {
	m.mu.Lock()
	defer m.mu.Unlock()
	results := make([]result, len(cmds))
	for i, cmd := range cmds {
		results[i].reply = m.execute(cmd)
	}
	return results
}

func (*memory) primary(string) string { return "" }

func (*memory) overrun() (time.Duration, bool) { return 0, true }

func (m *memory) connect(context.Context, string) (connection, error) {
	return &memoryConnection{m}, nil
}

// memoryOptions are what follows a command's fixed arguments.
type memoryOptions struct {
	refresh  bool
	wait, px time.Duration
	tags     []any
}

func parseMemoryOptions(args []any) (o memoryOptions) {
	for i := 0; i < len(args); i++ {
		switch args[i] {
		case "META", "BOUND", "SOFT":
		case "REFRESH":
			o.refresh = true
		case "TAGS":
			o.tags = args[i+1:]
			return o
		case "WAIT":
			i++
			o.wait = time.Duration(args[i].(int64)) * time.Millisecond
		case "PX":
			i++
			o.px = time.Duration(args[i].(int64)) * time.Millisecond
		default:
			i++
		}
	}
	return o
}

func (m *memory) execute(cmd command) any {
	key, args := cmd.key, cmd.args
	flight := m.flights[key]
	switch cmd.name {
	case "CG.READ":
		if hit := m.lookUp(key); hit != nil {
			return hit
		}
		return []any{statusAsk, nil, nil}
	case "CG.GET":
		return m.get(key, parseMemoryOptions(args).refresh)
	case "CG.DEL", "CG.ADMIT":
		delete(m.entries, key)
		m.endFlight(key)
	case "CG.SET", "CG.SETNULL":
		m.endFlight(key)
		m.store(key, cmd.name == "CG.SET", args, nil)
	case "CG.RENEW", "CG.FAIL", "CG.RELEASE", "CG.FILL", "CG.FILLNULL":
		if flight == nil || flight.token != args[0] {
			return int64(0)
		}
		if cmd.name == "CG.RENEW" {
			renewed := time.Duration(args[1].(int64)) * time.Millisecond
			flight.leaseEnd = time.Now().Add(max(renewed, time.Until(flight.leaseEnd)))
			break
		}
		m.endFlight(key)
		isFill := cmd.name == "CG.FILL" || cmd.name == "CG.FILLNULL"
		if isFill && !m.store(key, cmd.name == "CG.FILL", args[1:], flight.invalidatedTags) {
			return int64(0)
		}
	}
	return int64(1)
}

func (m *memory) lookUp(key string) []any {
	entry := m.entries[key]
	fresh := time.Until(entry.expires)
	if fresh <= 0 {
		delete(m.entries, key)
		return nil
	}
	status := statusHit
	if entry.value == nil {
		status = statusNull
	}
	return []any{status, entry.value, nil, fresh.Milliseconds(), entry.tags}
}

func (m *memory) get(key string, refresh bool) []any {
	hit, flight := m.lookUp(key), m.flights[key]
	leased := flight != nil && time.Now().Before(flight.leaseEnd)
	if hit != nil && (leased || !refresh || hit[1] == nil) {
		return hit
	}
	if leased {
		return []any{statusBusy, nil, memoryPauseMs}
	}
	m.endFlight(key)
	token := strconv.FormatUint(nextEvent(), 10)
	m.flights[key] = &memoryFlight{token, time.Now().Add(memoryLease), nil, make(chan struct{})}
	if hit != nil {
		return []any{statusRefresh, hit[1], token}
	}
	return []any{statusLoad, nil, token}
}

func (m *memory) store(key string, hasValue bool, args, refusedTags []any) bool {
	var entry memoryEntry
	ttl := memoryNullTTL
	if hasValue {
		entry.value, args, ttl = args[0], args[1:], memoryTTL
	}
	options := parseMemoryOptions(args)
	if overlap(options.tags, refusedTags) {
		return false
	}
	entry.tags, entry.expires = options.tags, time.Now().Add(cmp.Or(options.px, ttl))
	m.entries[key] = entry
	return true
}

func (m *memory) endFlight(key string) {
	if flight := m.flights[key]; flight != nil {
		close(flight.ended)
		delete(m.flights, key)
	}
}

func overlap(a, b []any) bool {
	return slices.ContainsFunc(a, func(tag any) bool { return slices.Contains(b, tag) })
}

// memoryConnection takes the two commands that can block.
type memoryConnection struct{ memory *memory }

func (c *memoryConnection) do(ctx context.Context, words []any) result {
	if words[0] == "CG.INVALIDATE" {
		c.memory.invalidate(parseMemoryOptions(words[1:]).tags)
		return result{reply: "OK"}
	}
	ctx, cancel := context.WithTimeout(ctx, parseMemoryOptions(words[2:]).wait)
	defer cancel()
	return result{reply: c.memory.wait(ctx, words[1].(string))}
}

func (*memoryConnection) reusable() bool { return true }
func (*memoryConnection) close()         {}

func (m *memory) wait(ctx context.Context, key string) []any {
	for ctx.Err() == nil {
		m.mu.Lock()
		reply := m.get(key, false)
		if reply[0] != statusBusy {
			m.mu.Unlock()
			return reply
		}
		lapsed, ended := time.NewTimer(time.Until(m.flights[key].leaseEnd)), m.flights[key].ended
		m.mu.Unlock()
		select {
		case <-ended:
		case <-lapsed.C:
		case <-ctx.Done():
		}
		lapsed.Stop()
	}
	return []any{statusBusy, nil, memoryPauseMs}
}

func (m *memory) invalidate(tags []any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, entry := range m.entries {
		if overlap(entry.tags, tags) {
			delete(m.entries, key)
		}
	}
	for _, flight := range m.flights {
		flight.invalidatedTags = append(flight.invalidatedTags, tags...)
	}
}
