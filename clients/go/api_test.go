package cacheguard_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"cacheguard"

	"github.com/redis/go-redis/v9"
)

type product struct {
	Name  string
	Sizes []int
}

func ExampleCached() {
	guard, _ := cacheguard.InMemory(cacheguard.Options{})
	ctx := context.Background()
	defer guard.Close(ctx)

	getProduct := cacheguard.Cached(guard,
		func(id int) string { return cacheguard.Key("product:{}", id) },
		func(ctx context.Context, id int) (product, error) {
			fmt.Println("query")
			cacheguard.AddTags(ctx, "catalogue")
			return product{Name: "teapot"}, nil
		})

	fmt.Println(getProduct(ctx, 7))
	fmt.Println(getProduct(ctx, 7))
	fmt.Println(guard.Invalidate(ctx, cacheguard.Invalidation{Tags: []string{"catalogue"}}))
	fmt.Println(getProduct(ctx, 7))
	// Output:
	// query
	// {teapot []} <nil>
	// {teapot []} <nil>
	// <nil>
	// query
	// {teapot []} <nil>
}

func TestEachWayToSayNoRowIsCachedAsAbsent(t *testing.T) {
	cache := cacheguard.NewCache(inMemory(t), cacheguard.JSON[*product]())
	likePgx := fmt.Errorf("no rows in result set: %w", sql.ErrNoRows)
	present := func(context.Context, string) (*product, error) { return &product{}, nil }
	for i, said := range []error{fmt.Errorf("7: %w", cacheguard.ErrNotFound), sql.ErrNoRows, likePgx, nil} {
		absent := func(context.Context, string) (*product, error) { return nil, said }
		for _, load := range []cacheguard.Loader[*product]{absent, present} {
			_, err := cache.GetOrLoad(background, fmt.Sprint(i), load)
			equal(t, err, cacheguard.ErrNotFound)
			equal(t, errors.Is(err, sql.ErrNoRows) && errors.Is(err, likePgx), true)
		}
	}
	equal(t, errors.Is(cacheguard.ErrNotFound, sql.ErrTxDone), false)

	must(t, cache.Set(background, "set", nil))
	page, err := cache.GetOrLoadMany(background, []string{"set", "nil", "failed"},
		func(context.Context, []string) (map[string]*product, error) {
			return map[string]*product{"nil": nil}, cacheguard.KeyErrors{"failed": likePgx}
		})
	must(t, err)
	equal(t, len(page), 0)
}

func TestNoRowsForAWholePageCachesNothingAndStartsNoBackoff(t *testing.T) {
	guard := startServer(t, "* BACKOFF 1m").guard(cacheguard.Options{})
	_, err := guard.GetOrLoadMany(background, []string{"a", "b"},
		func(context.Context, []string) (map[string][]byte, error) { return nil, sql.ErrNoRows })
	equal(t, err, sql.ErrNoRows)
	equal(t, get(t, guard, "b", returning("v")), "v")
}

func TestACachedFuncHasACodecAKeyAndInvalidate(t *testing.T) {
	guard, row := inMemory(t), "old"
	getRow := cacheguard.CachedIn(cacheguard.NewCache(guard, cacheguard.Bytes()),
		func(name string) string { return cacheguard.Key("doc:{}", name) },
		func(context.Context, string) ([]byte, error) { return []byte(row), nil })
	read := func(ctx context.Context, get func(context.Context, string) ([]byte, error)) string {
		value, err := get(ctx, "a:b")
		must(t, err)
		return string(value)
	}
	equal(t, getRow.Key("a:b"), "doc:a%3Ab")
	equal(t, read(background, getRow), "old")
	equal(t, get(t, guard, "doc:a%3Ab", returning("not the raw bytes")), "old")

	inOldTransaction := cacheguard.ContextWithView(background, time.Now().Add(-time.Minute))
	must(t, getRow.Invalidate(background, "a:b"))
	equal(t, read(inOldTransaction, getRow), "old")
	row = "new"
	equal(t, read(background, getRow), "new")
}

func TestNilIsAValue(t *testing.T) {
	guard := inMemory(t)
	must(t, guard.Set(background, "bytes", nil))
	equal(t, get(t, guard, "bytes", returning("v")), "")

	cache := cacheguard.NewCache(guard, cacheguard.JSON[any]())
	value, err := cache.GetOrLoad(background, "any", func(context.Context, string) (any, error) {
		return nil, nil
	})
	must(t, err)
	equal(t, value, nil)
}

func TestAReaderDoesNotGetTheLoadersOwnValue(t *testing.T) {
	cache := cacheguard.NewCache(inMemory(t), cacheguard.JSON[*product]())
	original := &product{Sizes: []int{1}}
	value, err := cache.GetOrLoad(background, "k", func(context.Context, string) (*product, error) {
		return original, nil
	})
	must(t, err)
	value.Sizes[0] = 2
	equal(t, original.Sizes[0], 1)
}

func TestKeyErrorsFailOnlyTheirKeys(t *testing.T) {
	guard, broken := inMemory(t), errors.New("broken")
	_, err := guard.GetOrLoadMany(background, []string{"good", "bad", "absent"},
		func(context.Context, []string) (map[string][]byte, error) {
			failed := cacheguard.KeyErrors{"bad": broken, "absent": cacheguard.ErrNotFound}
			return map[string][]byte{"good": []byte("v")}, failed
		})
	equal(t, err, broken)
	equal(t, get(t, guard, "good", returning("again")), "v")
	_, err = guard.GetOrLoad(background, "absent", returning("again"))
	equal(t, err, cacheguard.ErrNotFound)
}

func TestErrorsSurviveJSON(t *testing.T) {
	for sent, received := range map[error]error{
		&cacheguard.RejectedError{Key: "k", Reason: "id"}:              new(cacheguard.RejectedError),
		&cacheguard.LoadFailedError{Key: "k", RetryAfter: time.Second}: new(cacheguard.LoadFailedError),
		&cacheguard.RecursiveLoadError{Key: "k"}:                       new(cacheguard.RecursiveLoadError),
	} {
		data, err := json.Marshal(sent)
		must(t, err)
		must(t, json.Unmarshal(data, received))
		equal(t, received.Error(), sent.Error())
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	guard, longTag := inMemory(t), strings.Repeat("t", 513)
	second := func(_ any, err error) error { return err }
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	for want, err := range map[string]error{
		"*redis.Ring":   second(cacheguard.New(ring, cacheguard.Options{})),
		"not nil":       second(cacheguard.New((*redis.Client)(nil), cacheguard.Options{})),
		"FallbackLoads": second(cacheguard.InMemory(cacheguard.Options{FallbackLoads: -1})),
		"TTL":           guard.Set(background, "k", nil, cacheguard.WithTTL(0)),
		"an age":        guard.Set(background, "k", nil, cacheguard.WithAge(-1)),
		"Hold":          guard.Invalidate(background, cacheguard.Invalidation{Hold: -1}),
		"512 bytes": second(guard.GetOrLoad(background, "k", func(ctx context.Context, _ string) ([]byte, error) {
			cacheguard.AddTags(ctx, longTag)
			return nil, nil
		})),
		"cannot be encoded": second(cacheguard.NewCache(guard, cacheguard.JSON[chan int]()).GetOrLoad(
			background, "k", func(context.Context, string) (chan int, error) { return nil, nil })),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
