// Package local keeps values and absent rows in the process, until the server reports a change.
package local

import (
	"hash/maphash"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"cacheguard/internal/inbox"
	"cacheguard/internal/protocol"
	"cacheguard/internal/wait"

	"github.com/maypok86/otter/v2"
)

const (
	// About what an entry, and each of its tags, takes in memory beside its own bytes.
	entryCost = 224
	tagCost   = 160
	// Eviction hears of one hit on an entry in this time. The other hits write nothing.
	touchInterval = 10 * time.Millisecond
	// Drops are counted by the key's hash. Two keys that share a counter cost only a lost copy.
	counters = 4096
)

// An Entry is a value or a null.
type Entry struct {
	Value  string
	Exists bool

	key       string
	tags      []string
	expires   time.Duration // on wait.Clock
	epoch     *inbox.Epoch
	nextTouch atomic.Int64
}

func (e *Entry) size() int64 {
	size := entryCost + len(e.key) + len(e.Value)
	for _, tag := range e.tags {
		size += tagCost + len(tag)
	}
	return int64(size)
}

// A Level holds entries by the key without its prefix. Only changes take a lock.
type Level struct {
	cache   *otter.Cache[string, *Entry]
	prefix  string
	largest int64
	seed    maphash.Seed

	keyDrops [counters]atomic.Uint32
	tagDrops atomic.Uint32
	mu       sync.Mutex // makes a drop and its count one step, and so a check and its keeping

	tagsMu sync.Mutex // the cache takes it when it evicts, with or without mu
	byTag  map[string]map[*Entry]struct{}
}

// New makes a level for the keys of one prefix.
func New(maxBytes int64, prefix string) *Level {
	l := &Level{
		prefix: prefix, largest: min(maxBytes, math.MaxUint32), seed: maphash.MakeSeed(),
		byTag: map[string]map[*Entry]struct{}{},
	}
	l.cache = otter.Must(&otter.Options[string, *Entry]{
		MaximumWeight: uint64(maxBytes),
		Weigher:       func(_ string, e *Entry) uint32 { return uint32(e.size()) },
		OnDeletion:    func(event otter.DeletionEvent[string, *Entry]) { l.unindex(event.Value) },
		// Its upkeep is less work than starting a goroutine, and no reader waits for another's.
		Executor: func(upkeep func()) { upkeep() },
	})
	return l
}

// Get gives nil unless the key has an entry that may be served now.
func (l *Level) Get(key string) *Entry {
	found, ok := l.cache.GetEntryQuietly(key)
	if !ok {
		return nil
	}
	e, now := found.Value, wait.Clock()
	if now >= e.expires || !e.epoch.IsTrusted(now) {
		return nil
	}
	if int64(now) >= e.nextTouch.Load() {
		e.nextTouch.Store(int64(now + touchInterval))
		l.cache.GetIfPresent(key)
	}
	return e
}

// Bytes is what the level holds now.
func (l *Level) Bytes() uint64 {
	l.cache.CleanUp()
	return l.cache.WeightedSize()
}

// A Mark is taken before a command is sent, to tell whether a drop overtakes its reply.
type Mark struct {
	sent               time.Duration
	keyDrops, tagDrops uint32
}

// Mark is the first half of Keep.
func (l *Level) Mark(key string) Mark {
	return Mark{wait.Clock(), l.drops(key).Load(), l.tagDrops.Load()}
}

func (l *Level) drops(key string) *atomic.Uint32 {
	return &l.keyDrops[maphash.String(l.seed, key)%counters]
}

// Keep stores a reply if the server will report its change, and it cannot be older than a drop.
func (l *Level) Keep(key string, mark Mark, reply protocol.Reply, epoch *inbox.Epoch) {
	if reply.FreshMs <= 0 || epoch == nil {
		return
	}
	e := &Entry{
		Value: reply.Value, Exists: reply.HasValue, tags: reply.Tags, epoch: epoch,
		key:     strings.Clone(key), // the caller's key may be a part of a much longer string
		expires: mark.sent + time.Duration(reply.FreshMs)*time.Millisecond,
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	overtaken := l.drops(key).Load() != mark.keyDrops || (len(e.tags) > 0 && l.tagDrops.Load() != mark.tagDrops)
	if !overtaken && e.size() <= l.largest && epoch.IsTrusted(mark.sent) {
		l.index(e)
		l.cache.Set(e.key, e)
	}
}

// Drop ends the entries of these keys and tags, and keeps out the replies that are on their way.
func (l *Level) Drop(keys, tags []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		l.drops(key).Add(1)
		l.cache.Invalidate(key)
	}
	if len(tags) > 0 {
		l.tagDrops.Add(1)
		for _, key := range l.tagged(tags) {
			l.cache.Invalidate(key)
		}
	}
}

// DropChanged takes keys as the server names them.
func (l *Level) DropChanged(fullKeys []string) {
	for _, key := range fullKeys {
		l.Drop([]string{strings.TrimPrefix(key, l.prefix)}, nil)
	}
}

// DropEpoch frees the memory of entries that are no longer served.
func (l *Level) DropEpoch(epoch *inbox.Epoch) {
	for key, e := range l.cache.All() {
		if e.epoch == epoch {
			l.cache.Invalidate(key)
		}
	}
}

func (l *Level) tagged(tags []string) (keys []string) {
	l.tagsMu.Lock()
	defer l.tagsMu.Unlock()
	for _, tag := range tags {
		for e := range l.byTag[tag] {
			keys = append(keys, e.key)
		}
	}
	return keys
}

func (l *Level) index(e *Entry) {
	l.tagsMu.Lock()
	defer l.tagsMu.Unlock()
	for _, tag := range e.tags {
		if l.byTag[tag] == nil {
			l.byTag[tag] = map[*Entry]struct{}{}
		}
		l.byTag[tag][e] = struct{}{}
	}
}

func (l *Level) unindex(e *Entry) {
	l.tagsMu.Lock()
	defer l.tagsMu.Unlock()
	for _, tag := range e.tags {
		if delete(l.byTag[tag], e); len(l.byTag[tag]) == 0 {
			delete(l.byTag, tag)
		}
	}
}
