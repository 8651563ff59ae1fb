package cacheguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"cacheguard/internal/protocol"
)

const maxTagBytes = 512

// Options configure a [Guard]. The zero value of each field means its default.
type Options struct {
	// KeyPrefix goes before every key. Loaders, results and errors use keys without it, and
	// policies and CG.SIGN use keys with it. Tags have none.
	KeyPrefix string
	// Timeout is how long a call whose context has no deadline waits for Redis and for other
	// readers. Its own loader's time does not count. Default: 10 s.
	Timeout time.Duration
	// OnError hears of what no reader can, such as a refresh that failed. It may be called from
	// several goroutines at once. Default: a warning through log/slog.
	OnError func(error)
	// FallbackLoads is how many loads may run at once while Redis is down.
	// Default: 0, and reads then fail.
	FallbackLoads int
	// BreakerTimeout is how long a server may be silent before FallbackLoads applies. Default: 1 s.
	BreakerTimeout time.Duration
	// MaxLoad is how long a load's lease is renewed. Default: 60 s.
	MaxLoad time.Duration
	// WaitConnections is the most connections that the guard opens to each primary. It needs only
	// one, however many readers wait, so any value will do.
	WaitConnections int
	// BackgroundRefresh lets the reader that finds a refresh due return the old value at once. Its
	// loader then runs in another goroutine, after the call has ended. RunRefresh also turns it on.
	BackgroundRefresh bool
	// MaxRefreshes is how many background refreshes run at once. Default: 32.
	MaxRefreshes int
	// LocalBytes is how much memory the local level may take. It keeps values and absent rows in
	// this process until the server says that they have changed. Default: 0, and there is none.
	LocalBytes int64
	// LocalTTL is the longest that the local level serves an entry. Default: 10 s.
	LocalTTL time.Duration
	// RunRefresh runs each background refresh, and is itself called in a new goroutine. It must
	// call refresh once, with ctx or a context made from it. ctx has the reader's values.
	RunRefresh func(ctx context.Context, refresh func(context.Context))
	// Observer hears of each key's outcome and each call of a loader. Default: none.
	Observer Observer
}

func (o Options) withDefaults() (Options, error) {
	err := errors.Join(
		notNegative("Timeout", o.Timeout),
		notNegative("FallbackLoads", o.FallbackLoads),
		notNegative("BreakerTimeout", o.BreakerTimeout),
		notNegative("MaxLoad", o.MaxLoad),
		notNegative("WaitConnections", o.WaitConnections),
		notNegative("MaxRefreshes", o.MaxRefreshes),
		notNegative("LocalBytes", o.LocalBytes),
		notNegative("LocalTTL", o.LocalTTL),
	)
	// Twice the default lease, so that a reader outlasts a loader that hangs.
	o.Timeout = cmp.Or(o.Timeout, 10*time.Second)
	o.BreakerTimeout = max(cmp.Or(o.BreakerTimeout, time.Second), time.Millisecond)
	o.MaxLoad = min(cmp.Or(o.MaxLoad, time.Minute), protocol.MaxDuration)
	o.MaxRefreshes = cmp.Or(o.MaxRefreshes, 32)
	o.LocalTTL = min(cmp.Or(o.LocalTTL, 10*time.Second), protocol.MaxDuration)
	if o.OnError == nil {
		o.OnError = func(err error) { slog.Warn("cacheguard", "error", err) }
	}
	o.BackgroundRefresh = o.BackgroundRefresh || o.RunRefresh != nil
	if o.RunRefresh == nil {
		o.RunRefresh = func(ctx context.Context, refresh func(context.Context)) { refresh(ctx) }
	}
	return o, err
}

func notNegative[T int | int64 | time.Duration](name string, value T) error {
	if value < 0 {
		return fmt.Errorf("cacheguard: %s must not be negative, but is %v", name, value)
	}
	return nil
}

// An Option changes one read or write.
type Option func(*callOptions)

// WithTTL sets how long the value is fresh, in place of its policy's TTL.
func WithTTL(ttl time.Duration) Option {
	return func(o *callOptions) { o.ttl, o.hasTTL = ttl, true }
}

// WithTimeout is [Options.Timeout] for one call. The context's deadline holds too.
func WithTimeout(timeout time.Duration) Option {
	return func(o *callOptions) { o.timeout, o.hasTimeout = timeout, true }
}

// WithAge says how long before the call its view of the database began, such as the start of its
// transaction. A value is then not stored if its key or one of its tags has changed since.
// See also [ContextWithView].
func WithAge(age time.Duration) Option {
	return func(o *callOptions) { o.age, o.viewBegan = age, time.Now().Add(-age) }
}

// WithTags tags the value, or every value of a page.
func WithTags(tags ...string) Option {
	return func(o *callOptions) { o.tags = append(o.tags, tags...) }
}

// WithTagsByKey gives each value of a page its own tags.
func WithTagsByKey(tags map[string][]string) Option {
	return func(o *callOptions) { o.tagsByKey = tags }
}

// WithCaller says who is reading, for the server's suspects and bans.
func WithCaller(caller string) Option {
	return func(o *callOptions) { o.caller = caller }
}

// WithSignature gives the key's signature, for a policy with SIGNED yes.
func WithSignature(signature string) Option {
	return func(o *callOptions) { o.signature = signature }
}

// WithSignatures gives the signatures of a page, by key.
func WithSignatures(signatures map[string]string) Option {
	return func(o *callOptions) { o.signatures = signatures }
}

type callOptions struct {
	ttl        time.Duration
	hasTTL     bool
	hasTimeout bool
	timeout    time.Duration
	age        time.Duration
	viewBegan  time.Time // zero with no age
	caller     string
	signature  string
	signatures map[string]string
	tags       []string
	tagsByKey  map[string][]string
}

// noOptions is shared, and never changed.
var noOptions callOptions

// newCallOptions copies what it needs of the caller's maps, since a fill may outlast its call.
func newCallOptions(keys []string, opts []Option) (*callOptions, error) {
	if len(opts) == 0 {
		return &noOptions, nil
	}
	o := new(callOptions)
	for _, opt := range opts {
		opt(o)
	}
	if o.hasTTL && (o.ttl <= 0 || o.ttl > protocol.MaxDuration) {
		return o, fmt.Errorf("cacheguard: a TTL must be positive, up to 36,500 days, not %v", o.ttl)
	}
	if o.age < 0 || o.age >= protocol.MaxDuration {
		return o, fmt.Errorf("cacheguard: an age must be from 0 to 36,500 days, not %v", o.age)
	}
	if o.tagsByKey != nil || o.signatures != nil {
		tags, signatures := map[string][]string{}, map[string]string{}
		for _, key := range keys {
			tags[key], signatures[key] = slices.Clone(o.tagsByKey[key]), o.signatures[key]
			if err := checkTags(tags[key]); err != nil {
				return o, err
			}
		}
		o.tagsByKey, o.signatures = tags, signatures
	}
	return o, checkTags(o.tags)
}

func (o *callOptions) tagsOf(key string) []string {
	return slices.Concat(o.tags, o.tagsByKey[key])
}

func (o *callOptions) signatureOf(key string) string { return cmp.Or(o.signatures[key], o.signature) }

// mayBeLocal is false for a read that the server must check.
func (o *callOptions) mayBeLocal(key string) bool { return o.caller == "" && o.signatureOf(key) == "" }

func checkTags(tags []string) error {
	for _, tag := range tags {
		if len(tag) > maxTagBytes {
			return fmt.Errorf("cacheguard: a tag has at most %d bytes, not %d", maxTagBytes, len(tag))
		}
	}
	return nil
}
