package cacheguard_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"math"
	"math/big"
	"net"
	"strings"
	"testing"
	"time"

	"cacheguard"
)

type message struct {
	state int
	Name  string
}

func (*message) ProtoMessage() {}

type link struct{ Next *link }

// loadTwice gives what the loader's own caller gets, and then what a hit gives.
func loadTwice[T any](t *testing.T, value T) (both [2]T, err error) {
	cache := cacheguard.NewCache(inMemory(t), cacheguard.JSON[T]())
	for i := 0; i < len(both) && err == nil; i++ {
		both[i], err = cache.GetOrLoad(background, "k", func(context.Context, string) (T, error) {
			equal(t, i, 0)
			return value, nil
		})
	}
	return both, err
}

func refusal[T any](t *testing.T, value T) error {
	_, err := loadTwice(t, value)
	return err
}

func TestJSONKeepsOrdinaryRows(t *testing.T) {
	type row struct {
		product
		ID      int64
		At      time.Time
		Deleted *time.Time
		Note    sql.NullString
		Total   big.Int
		Address net.IP
		Raw     json.RawMessage
		Image   []byte
		Empty   []int `json:",omitempty"`
		Loose   map[string]any
		ByID    map[int64]*message
		Secret  string `json:"-"`
		unused  int
	}
	now := time.Now()
	both, err := loadTwice(t, row{
		product: product{Name: "teapot"}, ID: math.MaxInt64, At: now, Deleted: &now,
		Note: sql.NullString{String: "é", Valid: true}, Total: *big.NewInt(5), Address: net.IP{10, 0, 0, 1},
		Raw: json.RawMessage(`{ "a": 1 }`), Image: []byte{255}, Empty: []int{},
		Loose: map[string]any{"a": []any{1.5, "b", nil}}, ByID: map[int64]*message{7: {state: 1, Name: "m"}},
	})
	must(t, err)
	for _, got := range both {
		equal(t, got.ID, math.MaxInt64)
		equal(t, got.At.Equal(now) && got.Total.Int64() == 5 && got.unused == 0, true)
		equal(t, got.Name+got.ByID[7].Name, "teapotm")
	}
}

func TestJSONNamesTheFieldThatItWouldChange(t *testing.T) {
	type hidden struct{ cents int }
	type stamped struct {
		time.Time
		Name string
	}
	type user struct {
		Hash string `json:"-"`
	}
	cycle := &link{}
	cycle.Next = cycle
	for want, err := range map[string]error{
		`value["id"] back as it is: its int64`:     refusal(t, map[string]any{"id": int64(1<<53 + 1)}),
		"value[0] back as it is: its time.Time":    refusal(t, []any{time.Now()}),
		"value.cents back as it is: export":        refusal(t, hidden{5}),
		"value[1].Price.cents":                     refusal(t, []struct{ Price *hidden }{{}, {&hidden{5}}}),
		"value.Name back":                          refusal(t, &stamped{time.Now(), "lost"}),
		"value.Hash back as it is: clear":          refusal(t, user{"x"}),
		"value[0] back as it is: make it a []":     refusal(t, []string{"\xff"}),
		`value["\xff"]`:                            refusal(t, map[string]int{"\xff": 1}),
		"value[1] back as it is: make it a finite": refusal(t, []float64{1, math.Inf(1)}),
		"value.Run back":                           refusal(t, struct{ Run func() }{func() {}}),
		"Next.Next back as it is: break its":       refusal(t, cycle),
		"Err of type error. Give the field":        refusal(t, struct{ Err error }{sql.ErrTxDone}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "another codec") {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestARefreshThatCannotBeEncodedIsAnErrorAndStartsNoBackoff(t *testing.T) {
	s := startServer(t, "* STALE 1h BACKOFF 1m")
	guard := s.guard(cacheguard.Options{})
	must(t, s.Set(background, "k", "1", 10*time.Minute).Err())
	cache := cacheguard.NewCache(guard, cacheguard.JSON[float64]())
	_, err := cache.GetOrLoad(background, "k", func(context.Context, string) (float64, error) {
		return math.NaN(), nil
	})
	equal(t, err != nil && strings.Contains(err.Error(), "finite"), true)
	must(t, guard.Drain(background))
	equal(t, get(t, guard, "k", returning("2")), "2")
}
