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
	"github.com/puzpuzpuz/xsync/v4"
)

const (
	entryCost = 272 // about what an entry takes in memory beside its own bytes
	tagCost   = 8
	// Eviction hears of one hit on an entry in this time. The other hits write nothing.
	touchInterval = 10 * time.Millisecond
	// Drops are noted by the hash of the key or tag. Two that share a slot cost only a lost copy.
	slots = 1 << 14
)

// An Entry is a value or a null.
type Entry struct {
	Value  string
	Exists bool

	key       string
	tags      []*atomic.Uint64 // their slots
	drops     uint64           // how many there had been when its command was sent
	expires   time.Duration    // on wait.Clock
	epoch     *inbox.Epoch
	nextTouch atomic.Int64
}

func (e *Entry) size() int64 {
	return int64(entryCost + len(e.key) + len(e.Value) + tagCost*len(e.tags))
}

// A Level holds entries by the key without its prefix. Only changes take a lock.
type Level struct {
	cache *otter.Cache[string, *Entry] // decides what stays
	// served has the same entries. Otter's look-up that writes nothing makes a hit a quarter slower.
	served  *xsync.Map[string, *Entry]
	prefix  string
	largest int64
	seed    maphash.Seed

	// Each slot has the number of its last drop. An entry whose tag was dropped is no longer served,
	// and goes when the server reports its key.
	keyDrops, tagDrops [slots]atomic.Uint64
	drops              atomic.Uint64
	mu                 sync.Mutex // keeps a key's drop from coming between the check of its slot and its keeping
}

// New makes a level for the keys of one prefix.
func New(maxBytes int64, prefix string) *Level {
	served := xsync.NewMap[string, *Entry]()
	cache := otter.Must(&otter.Options[string, *Entry]{
		MaximumWeight: uint64(maxBytes),
		Weigher:       func(_ string, e *Entry) uint32 { return uint32(e.size()) },
		OnAtomicDeletion: func(gone otter.DeletionEvent[string, *Entry]) {
			served.Compute(gone.Key, func(e *Entry, _ bool) (*Entry, xsync.ComputeOp) {
				if e != gone.Value { // Keep has stored a newer one
					return e, xsync.CancelOp
				}
				return nil, xsync.DeleteOp
			})
		},
		// Its upkeep is less work than starting a goroutine, and no reader waits for another's.
		Executor: func(upkeep func()) { upkeep() },
	})
	return &Level{
		cache: cache, served: served, prefix: prefix, largest: min(maxBytes, math.MaxUint32), seed: maphash.MakeSeed(),
	}
}

// Get gives nil unless the key has an entry that may be served now.
func (l *Level) Get(key string) *Entry {
	e, ok := l.served.Load(key)
	if !ok {
		return nil
	}
	now := wait.Clock()
	if now >= e.expires || !e.epoch.IsTrusted(now) {
		return nil
	}
	for _, tag := range e.tags {
		if tag.Load() > e.drops {
			return nil
		}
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
	sent  time.Duration
	drops uint64
}

// Mark is the first half of Keep. The level may be nil.
func (l *Level) Mark() Mark {
	if l == nil {
		return Mark{}
	}
	return Mark{wait.Clock(), l.drops.Load()}
}

func (l *Level) slot(name string) uint64 { return maphash.String(l.seed, name) % slots }

// Keep stores a reply if the server will report its change, and it cannot be older than a drop.
func (l *Level) Keep(key string, mark Mark, reply protocol.Reply, epoch *inbox.Epoch) {
	if reply.FreshMs <= 0 || epoch == nil {
		return
	}
	e := &Entry{
		Value: reply.Value, Exists: reply.HasValue, drops: mark.drops, epoch: epoch,
		key:     strings.Clone(key), // the caller's key may be a part of a much longer string
		expires: mark.sent + time.Duration(reply.FreshMs)*time.Millisecond,
	}
	for _, tag := range reply.Tags {
		e.tags = append(e.tags, &l.tagDrops[l.slot(tag)])
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keyDrops[l.slot(key)].Load() <= mark.drops && e.size() <= l.largest && epoch.IsTrusted(mark.sent) {
		l.served.Store(e.key, e)
		l.cache.Set(e.key, e)
	}
}

// Drop ends the entries of these keys and tags, and keeps out the replies that are on their way.
func (l *Level) Drop(keys, tags []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	number := l.drops.Add(1)
	for _, key := range keys {
		l.keyDrops[l.slot(key)].Store(number)
		l.served.Delete(key)
		l.cache.Invalidate(key)
	}
	for _, tag := range tags {
		l.tagDrops[l.slot(tag)].Store(number)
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
