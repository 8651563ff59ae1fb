package cacheguard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A backend is all that the guard needs of go-redis. Its keys have their prefix.
type backend interface {
	// do sends commands for one primary on the application's client.
	do(ctx context.Context, cmds []command, replicaWillDo bool) []result
	// primary names the key's primary as the client last knew it, and does not block.
	primary(key string) string
	// overrun is how long do may go on after its context's deadline, if there is a limit to that.
	overrun() (limit time.Duration, limited bool)
	// connect makes a connection to that primary, which never resends or times out.
	connect(ctx context.Context, key string) (connection, error)
}

type connection interface {
	do(ctx context.Context, words []any) result
	// reusable is false once the connection may lead to a server that is no longer the primary.
	reusable() bool
	// close also interrupts do.
	close()
}

type command struct {
	name, key string
	args      []any
}

func (c command) words() []any { return append([]any{c.name, c.key}, c.args...) }

type result struct {
	reply any
	err   error
}

// The statuses of CG.READ and CG.GET.
const (
	statusHit     = "hit"
	statusStale   = "stale"
	statusNull    = "null"
	statusAsk     = "ask"
	statusLoad    = "load"
	statusRefresh = "refresh"
	statusBusy    = "busy"
	statusFailed  = "failed"
	statusReject  = "reject"
)

// An answer is a reply of CG.READ or CG.GET.
type answer struct {
	status   string
	value    string
	hasValue bool
	detail   string // a token, a reason or milliseconds
	freshMs  int64  // with META; -1 for no end
	tags     []string
}

func (r result) answer() (answer, error) {
	if r.err != nil {
		return answer{}, r.err
	}
	if value, ok := r.reply.(string); ok {
		return answer{status: statusHit, value: value, hasValue: true}, nil
	}
	fields, _ := r.reply.([]any)
	if len(fields) != 3 && len(fields) != 5 {
		return answer{}, fmt.Errorf("cacheguard: unexpected reply of type %T", r.reply)
	}
	var a answer
	a.status, _ = fields[0].(string)
	a.value, a.hasValue = fields[1].(string)
	a.detail, _ = fields[2].(string)
	if len(fields) == 5 {
		a.freshMs, _ = fields[3].(int64)
		tags, _ := fields[4].([]any)
		for _, tag := range tags {
			a.tags = append(a.tags, fmt.Sprint(tag))
		}
	}
	return a, nil
}

func (a answer) hasToken() bool { return a.status == statusLoad || a.status == statusRefresh }

// pause is the detail of busy and failed.
func (a answer) pause() time.Duration {
	ms, _ := strconv.ParseInt(a.detail, 10, 64)
	return time.Duration(ms) * time.Millisecond
}

func (a answer) isShort() bool { return a.freshMs >= 0 && a.freshMs <= shortTTL.Milliseconds() }

// ceilings counts the MAXLOADS ceilings that a token's load is under: it has 32 digits, and 8 more
// for each.
func ceilings(token string) int { return max(0, len(token)-32) / 8 }

// millis rounds up, since the server refuses 0.
func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

func appendTags(args []any, tags []string) []any {
	if len(tags) == 0 {
		return args
	}
	args = append(args, "TAGS")
	seen := make(map[string]bool, len(tags))
	for _, tag := range tags {
		if !seen[tag] {
			seen[tag] = true
			args = append(args, tag)
		}
	}
	return args
}

// explain names the cause if the server does not know a command or an option.
func explain(err error) error {
	if replied(err, "ERR unknown command", "ERR unknown option 'AGE'") {
		return fmt.Errorf("%w: %w", ErrUnsupportedServer, err)
	}
	return err
}

// replied tells whether a server sent the error, and it starts with one of the prefixes.
func replied(err error, prefixes ...string) bool {
	if err == nil {
		return false // before reply is allocated
	}
	var reply redis.Error
	return errors.As(err, &reply) && slices.ContainsFunc(prefixes, func(prefix string) bool {
		return strings.HasPrefix(reply.Error(), prefix)
	})
}

// isDown tells whether the server cannot be reached, or says that it cannot serve.
func isDown(err error) bool {
	return err != nil &&
		(!replied(err, "") || replied(err, "LOADING", "CLUSTERDOWN", "MASTERDOWN", "BUSY "))
}

func refusesWrites(err error) bool { return replied(err, "READONLY", "MISCONF", "NOREPLICAS") }

func isRedirection(err error) bool { return replied(err, "MOVED ", "ASK ") }

// isTemporary tells whether the same command may work later, or on another node.
func isTemporary(err error) bool {
	return isDown(err) || refusesWrites(err) || isRedirection(err) ||
		replied(err, "TRYAGAIN", "UNBLOCKED", "OOM ")
}
