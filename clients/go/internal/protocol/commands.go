// Package protocol has the module's commands, replies and errors, and no I/O.
package protocol

import (
	"context"
	"fmt"
	"time"
)

// A Client is all that the guard needs of the application's client. Its keys have their prefix.
type Client interface {
	Kind() Kind
	// Do sends commands for one primary in one round trip, and gives a result for each. It does not
	// change them, since their callers may have given up.
	Do(ctx context.Context, cmds []*Command, replicaWillDo bool) []Result
	// Primary names the key's primary as the client last knew it, and does not block.
	Primary(key string) string
	// Punctual gives a client whose Do returns at most overrun after its context's deadline, or nil if
	// there is none. If wanted is not 0, that is the overrun where the client can be given one.
	Punctual(wanted time.Duration) (client Client, overrun time.Duration)
	// Connect prepares a connection of the guard's own to the key's primary. Its first Do opens it.
	Connect(ctx context.Context, key string) (Connection, error)
}

// A Connection never resends or times out. Closing it interrupts Do.
type Connection interface {
	Do(ctx context.Context, words Words) Result
	Close()
}

// A Kind says what a client is connected to.
type Kind uint8

const (
	Single Kind = iota
	Sentinel
	Cluster
	ClusterWithReplicaReads
	InMemory
)

// Words are a command. The second is its key, or what a cluster client takes for one.
type Words []any

// A Result is a command's reply, as go-redis gives it, or its error.
type Result struct {
	Value any
	Err   error
}

// A Command has its result once it has been sent. Its words never change after that.
type Command struct {
	Words Words
	Result
}

// Key says where the command goes.
func (c *Command) Key() string { return c.Words[1].(string) }

// New leaves room for the usual options.
func New(name, key any) Words { return append(make(Words, 0, 12), name, key) }

// With adds a word, or an option and its value.
func (w Words) With(words ...any) Words { return append(w, words...) }

// WithText adds an option, unless its value is empty.
func (w Words) WithText(option any, value string) Words {
	if value == "" {
		return w
	}
	return append(w, option, value)
}

// WithMillis adds an option, unless its duration is none. It rounds up, since the server refuses 0.
func (w Words) WithMillis(option any, d time.Duration) Words {
	if d <= 0 {
		return w
	}
	return append(w, option, (d + time.Millisecond - 1).Milliseconds())
}

// WithAge adds how much older a view of the database is than now, unless there is no view.
func (w Words) WithAge(viewBegan, now time.Time) Words {
	if viewBegan.IsZero() {
		return w
	}
	micros := max(1, (min(now.Sub(viewBegan), MaxDuration) + time.Microsecond - 1).Microseconds())
	return append(w, "AGE", fmt.Sprintf("%d.%03d", micros/1000, micros%1000))
}

// WithTags must come last.
func (w Words) WithTags(tags []string) Words {
	if len(tags) == 0 {
		return w
	}
	w = append(w, "TAGS")
	seen := make(map[string]bool, len(tags))
	for _, tag := range tags {
		if !seen[tag] {
			seen[tag] = true
			w = append(w, tag)
		}
	}
	return w
}

// MaxDuration is the longest that the server takes.
const MaxDuration = 36_500 * 24 * time.Hour
