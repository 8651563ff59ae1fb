package protocol

import (
	"fmt"
	"strconv"
	"time"
)

// The statuses of CG.READ and CG.GET.
const (
	Hit     = "hit"
	Stale   = "stale"
	Null    = "null"
	Ask     = "ask"
	Load    = "load"
	Refresh = "refresh"
	Busy    = "busy"
	Queued  = "queued"
	Failed  = "failed"
	Reject  = "reject"
)

// A Reply is that of CG.READ or CG.GET.
type Reply struct {
	Status   string
	Value    string
	HasValue bool
	Placed   bool   // the token took a place of its own under a ceiling
	Detail   string // a token, a reason or milliseconds
	FreshMs  int64  // -1 for no end
	Tags     []string
	Epoch    int64 // 0 if nobody polls the inbox
}

// Reply reads a bare hit, or an array of 3 fields, of 5 for META or of 7 for INBOX.
func (r Result) Reply() (Reply, error) {
	if r.Err != nil {
		return Reply{}, r.Err
	}
	if value, ok := r.Value.(string); ok {
		return Reply{Status: Hit, Value: value, HasValue: true}, nil
	}
	fields := items(r.Value)
	if len(fields) < 3 {
		return Reply{}, fmt.Errorf("cacheguard: unexpected reply of type %T", r.Value)
	}
	value, hasValue := fields[1].(string)
	return Reply{
		Status: field[string](fields, 0), Value: value, HasValue: hasValue, Detail: field[string](fields, 2),
		FreshMs: field[int64](fields, 3), Tags: list[string](field[any](fields, 4)),
		Epoch: field[int64](fields, 5), Placed: field[int64](fields, 6) == 1,
	}, nil
}

// Filled reads the reply of a fill. With KEEP it has a freshness and an epoch.
func (r Result) Filled() (reply Reply, stored bool) {
	fields := items(r.Value)
	reply = Reply{FreshMs: field[int64](fields, 1), Epoch: field[int64](fields, 2)}
	return reply, r.Value == int64(1) || field[int64](fields, 0) == 1
}

// HasToken tells whether the reader holds a lease, which it must end.
func (r Reply) HasToken() bool { return r.Status == Load || r.Status == Refresh }

// Pause is the detail of busy and failed.
func (r Reply) Pause() time.Duration {
	ms, _ := strconv.ParseInt(r.Detail, 10, 64)
	return time.Duration(ms) * time.Millisecond
}

// News is the reply of CG.POLL.
type News struct {
	Epoch   int64
	Answers []Answer
	Changed []string
	Running []int64
}

// An Answer is the one reply that some requests get.
type Answer struct {
	Requests []int64
	Result
}

// News reads the reply of CG.POLL.
func (r Result) News() (News, error) {
	fields := items(r.Value)
	if r.Err == nil && len(fields) < 4 {
		r.Err = fmt.Errorf("cacheguard: unexpected reply of type %T to CG.POLL", r.Value)
	}
	if r.Err != nil {
		return News{}, r.Err
	}
	news := News{Epoch: field[int64](fields, 0), Changed: list[string](fields[2]), Running: list[int64](fields[3])}
	for _, pair := range list[[]any](fields[1]) {
		answer := Answer{list[int64](field[any](pair, 0)), Result{Value: field[any](pair, 1)}}
		answer.Err, _ = answer.Value.(error)
		news.Answers = append(news.Answers, answer)
	}
	return news, nil
}

func items(value any) []any {
	fields, _ := value.([]any)
	return fields
}

// field gives the zero value for one that is nil or left out.
func field[T any](fields []any, index int) (value T) {
	if index < len(fields) {
		value, _ = fields[index].(T)
	}
	return value
}

func list[T any](value any) (all []T) {
	fields := items(value)
	for i := range fields {
		all = append(all, field[T](fields, i))
	}
	return all
}
