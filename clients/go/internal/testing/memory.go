// Package testing is the server of a guard that has no Redis.
package testing

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"cacheguard/internal/protocol"
)

const (
	valueTTL = 5 * time.Minute
	nullTTL  = 30 * time.Second
	pauseMs  = "10"
)

// Memory answers the commands that the guard sends, as a server with no policies would if nobody
// polled the inbox. So its waiters pause and ask again.
type Memory struct {
	lease time.Duration

	mu      sync.Mutex
	tokens  int
	entries map[string]entry
	flights map[string]map[any]time.Time // when each token of a key was given
	passing map[string]time.Time         // until when every reader of a key gets a lease
	// When each key and each tag was last written or invalidated.
	keyChanged map[string]time.Time
	tagChanged map[any]time.Time
	latest     time.Time
}

type entry struct {
	value   any // a string, or nil for an absent row
	tags    []any
	expires time.Time
}

// NewMemory takes the length of a lease, since none is renewed.
func NewMemory(lease time.Duration) *Memory {
	return &Memory{
		lease: lease, latest: time.Now(), entries: map[string]entry{}, flights: map[string]map[any]time.Time{},
		passing: map[string]time.Time{}, keyChanged: map[string]time.Time{}, tagChanged: map[any]time.Time{},
	}
}

func (*Memory) Kind() protocol.Kind   { return protocol.InMemory }
func (*Memory) Primary(string) string { return "" }

func (m *Memory) Punctual(time.Duration) (protocol.Client, time.Duration) { return m, 0 }

func (*Memory) Connect(context.Context, string) (protocol.Connection, error) {
	return nil, errors.ErrUnsupported
}

func (m *Memory) Do(_ context.Context, cmds []*protocol.Command, _ bool) []protocol.Result {
	m.mu.Lock()
	defer m.mu.Unlock()
	results := make([]protocol.Result, len(cmds))
	for i, cmd := range cmds {
		// No two commands have the same time, though the clock may give it twice.
		m.latest = m.latest.Add(max(1, time.Since(m.latest)))
		results[i].Value = m.execute(cmd.Words, m.latest)
	}
	return results
}

// options are what follows a command's fixed arguments.
type options struct {
	refresh bool
	px, age time.Duration
	tags    []any
}

func parseOptions(args []any) (o options) {
	for i := 0; i < len(args); i++ {
		switch args[i] {
		case "META", "SOFT":
		case "REFRESH":
			o.refresh = true
		case "TAGS":
			o.tags = args[i+1:]
			return o
		case "PX":
			i++
			o.px = time.Duration(args[i].(int64)) * time.Millisecond
		case "AGE":
			i++
			o.age, _ = time.ParseDuration(args[i].(string) + "ms") // WithAge wrote it
		default:
			i++
		}
	}
	return o
}

func (m *Memory) execute(words protocol.Words, now time.Time) any {
	key, args := words[1].(string), words[2:]
	switch name := words[0]; name {
	case "CG.READ":
		if hit := m.lookUp(key, now); hit != nil {
			return hit
		}
		return []any{protocol.Ask, nil, nil}
	case "CG.GET":
		return m.get(key, parseOptions(args).refresh, now)
	case "CG.DEL", "CG.ADMIT":
		m.store(key, entry{})
		m.keyChanged[key] = now
	case "CG.SET", "CG.SETNULL":
		m.store(key, m.newEntry(key, name == "CG.SET", args, now, now))
		m.keyChanged[key] = now
	case "CG.INVALIDATE":
		for _, tag := range parseOptions(words[1:]).tags {
			m.tagChanged[tag] = now
		}
		maps.DeleteFunc(m.entries, func(_ string, e entry) bool { return m.anyChanged(e.tags, now) })
	case "CG.FAIL", "CG.RELEASE", "CG.PASS", "CG.FILL", "CG.FILLNULL":
		return m.endFlight(name, key, args, now)
	}
	return int64(1)
}

func (m *Memory) endFlight(name any, key string, args []any, now time.Time) any {
	began, known := m.flights[key][args[0]]
	delete(m.flights[key], args[0])
	switch {
	case known && name == "CG.PASS":
		m.passing[key] = now.Add(nullTTL)
	case known && (name == "CG.FILL" || name == "CG.FILLNULL"):
		if e := m.newEntry(key, name == "CG.FILL", args[1:], began, now); e.expires.After(now) {
			m.store(key, e)
			return int64(1)
		}
	}
	return int64(0)
}

func (m *Memory) lookUp(key string, now time.Time) []any {
	e, status := m.entries[key], protocol.Hit
	if !e.expires.After(now) {
		delete(m.entries, key)
		return nil
	}
	if e.value == nil {
		status = protocol.Null
	}
	return []any{status, e.value, nil, e.expires.Sub(now).Milliseconds(), e.tags}
}

func (m *Memory) get(key string, refresh bool, now time.Time) []any {
	maps.DeleteFunc(m.flights[key], func(_ any, began time.Time) bool { return now.Sub(began) > m.lease })
	hit, leased := m.lookUp(key, now), len(m.flights[key]) > 0 && !now.Before(m.passing[key])
	if hit != nil && (leased || !refresh || hit[1] == nil) {
		return hit
	}
	if leased {
		return []any{protocol.Busy, nil, pauseMs}
	}
	if m.flights[key] == nil {
		m.flights[key] = map[any]time.Time{}
	}
	m.tokens++
	token := strconv.Itoa(m.tokens)
	if m.flights[key][token] = now; hit != nil {
		return []any{protocol.Refresh, hit[1], token}
	}
	return []any{protocol.Load, nil, token}
}

// newEntry gives an expired one if the key or a tag has changed since the AGE before began.
func (m *Memory) newEntry(key string, hasValue bool, args []any, began, now time.Time) (e entry) {
	ttl := nullTTL
	if hasValue {
		e.value, args, ttl = args[0], args[1:], valueTTL
	}
	o := parseOptions(args)
	if view := began.Add(-o.age); !m.keyChanged[key].Before(view) || m.anyChanged(o.tags, view) {
		return entry{}
	}
	e.tags, e.expires = o.tags, now.Add(cmp.Or(o.px, ttl))
	return e
}

func (m *Memory) anyChanged(tags []any, since time.Time) bool {
	return slices.ContainsFunc(tags, func(tag any) bool { return !m.tagChanged[tag].Before(since) })
}

func (m *Memory) store(key string, e entry) {
	m.entries[key] = e
	delete(m.passing, key)
	delete(m.flights, key)
}
