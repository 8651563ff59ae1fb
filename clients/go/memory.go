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
	flights map[string][]*memoryFlight
	passing map[string]time.Time // until when every reader of a key gets a lease
	// When each key and each tag was last written or invalidated, for AGE.
	keyChanged map[string]time.Time
	tagChanged map[any]time.Time
}

type memoryEntry struct {
	value   any // a string, or nil for an absent row
	tags    []any
	expires time.Time
}

// A memoryFlight is a load under way.
type memoryFlight struct {
	token           string
	began, leaseEnd time.Time
	invalidatedTags []any
	ended           chan struct{}
}

func newMemory() *memory {
	return &memory{
		entries:    map[string]memoryEntry{},
		flights:    map[string][]*memoryFlight{},
		passing:    map[string]time.Time{},
		keyChanged: map[string]time.Time{},
		tagChanged: map[any]time.Time{},
	}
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
	refresh       bool
	wait, px, age time.Duration
	tags          []any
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
		case "AGE":
			i++
			o.age, _ = time.ParseDuration(args[i].(string) + "ms") // ageArgs wrote it
		default:
			i++
		}
	}
	return o
}

func (m *memory) execute(cmd command) any {
	key, args := cmd.key, cmd.args
	switch cmd.name {
	case "CG.READ":
		if hit := m.lookUp(key); hit != nil {
			return hit
		}
		return []any{statusAsk, nil, nil}
	case "CG.GET":
		return m.get(key, parseMemoryOptions(args).refresh)
	case "CG.DEL", "CG.ADMIT":
		m.keyChanged[key] = time.Now()
		m.store(key, memoryEntry{})
	case "CG.SET", "CG.SETNULL":
		entry, _ := m.newEntry(key, cmd.name == "CG.SET", args, time.Now())
		m.keyChanged[key] = time.Now()
		m.store(key, entry)
	case "CG.RENEW", "CG.FAIL", "CG.RELEASE", "CG.PASS", "CG.FILL", "CG.FILLNULL":
		i := slices.IndexFunc(m.flights[key], func(f *memoryFlight) bool { return f.token == args[0] })
		if i < 0 || !m.useToken(cmd.name, key, m.flights[key][i], args[1:]) {
			return int64(0)
		}
	}
	return int64(1)
}

func (m *memory) useToken(name, key string, flight *memoryFlight, args []any) bool {
	if name == "CG.RENEW" {
		renewed := time.Duration(args[0].(int64)) * time.Millisecond
		flight.leaseEnd = time.Now().Add(max(renewed, time.Until(flight.leaseEnd)))
		return true
	}
	m.endFlights(key, flight)
	switch name {
	case "CG.PASS":
		m.passing[key] = time.Now().Add(memoryNullTTL)
	case "CG.FILL", "CG.FILLNULL":
		entry, ok := m.newEntry(key, name == "CG.FILL", args, flight.began)
		if !ok || overlap(entry.tags, flight.invalidatedTags) {
			return false
		}
		m.store(key, entry)
	}
	return true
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
	hit, flights, now := m.lookUp(key), m.flights[key], time.Now()
	passing := now.Before(m.passing[key])
	leased := !passing && len(flights) > 0 && now.Before(flights[0].leaseEnd)
	if hit != nil && (leased || !refresh || hit[1] == nil) {
		return hit
	}
	if leased {
		return []any{statusBusy, nil, memoryPauseMs}
	}
	if !passing {
		m.endFlights(key, nil)
	}
	token := strconv.FormatUint(nextEvent(), 10)
	flight := &memoryFlight{token, now, now.Add(memoryLease), nil, make(chan struct{})}
	m.flights[key] = append(m.flights[key], flight)
	if hit != nil {
		return []any{statusRefresh, hit[1], token}
	}
	return []any{statusLoad, nil, token}
}

// newEntry gives an expired one if the key or a tag has changed within the AGE before since.
func (m *memory) newEntry(key string, hasValue bool, args []any, since time.Time) (memoryEntry, bool) {
	var entry memoryEntry
	ttl := memoryNullTTL
	if hasValue {
		entry.value, args, ttl = args[0], args[1:], memoryTTL
	}
	options := parseMemoryOptions(args)
	missed := func(change time.Time) bool { return options.age > 0 && since.Sub(change) < options.age }
	missedTag := func(tag any) bool { return missed(m.tagChanged[tag]) }
	if missed(m.keyChanged[key]) || slices.ContainsFunc(options.tags, missedTag) {
		return memoryEntry{}, false
	}
	entry.tags, entry.expires = options.tags, time.Now().Add(cmp.Or(options.px, ttl))
	return entry, true
}

func (m *memory) store(key string, entry memoryEntry) {
	m.entries[key] = entry
	delete(m.passing, key)
	m.endFlights(key, nil)
}

// endFlights ends only one of the key's flights, or for nil all of them.
func (m *memory) endFlights(key string, only *memoryFlight) {
	m.flights[key] = slices.DeleteFunc(m.flights[key], func(flight *memoryFlight) bool {
		if only != nil && flight != only {
			return false
		}
		close(flight.ended)
		return true
	})
	if len(m.flights[key]) == 0 {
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
		flight := m.flights[key][0]
		lapsed := time.NewTimer(time.Until(flight.leaseEnd))
		m.mu.Unlock()
		select {
		case <-flight.ended:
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
	for _, tag := range tags {
		m.tagChanged[tag] = time.Now()
	}
	for _, flights := range m.flights {
		for _, flight := range flights {
			flight.invalidatedTags = append(flight.invalidatedTags, tags...)
		}
	}
}
