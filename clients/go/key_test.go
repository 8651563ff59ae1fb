package cacheguard_test

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"cacheguard"
)

func TestKeyLeavesOrdinaryFieldsAndEncodesTheRest(t *testing.T) {
	type id uint16
	key, seven, at := cacheguard.Key, 7, time.UnixMilli(5).UTC()
	for want, got := range map[string]string{
		"p:7:7:7:7:-1.5:10.0.0.1":       key("p:{}:{}:{}:{}:{}:{}", 7, "7", id(7), &seven, -1.5, netip.MustParseAddr("10.0.0.1")),
		"q:50% off é-a_b\xff":           key("q:{}", []byte("50% off é-a_b\xff")),
		"doc:a%3Ab:%253a":               key("doc:{}:{}", "a:b", "%3a"),
		"a%2Db-c%2Dd%2F/e-f%2F":         key("{}-{}/{}", "a-b", "c-d/", "e-f/"),
		"%E2%86%92a→x":                  key("{}a→{}", "→", "x"),
		"<nil>:<nil>:true:false":        key("{}:{}:{}:{}", nil, (*int)(nil), true, false),
		"%3Cnil>:%74rue:%66alse":        key("{}:{}:{}", "<nil>", "true", "false"),
		"1970-01-01T00%3A00%3A00.005Z!": key("{}!", &at),
	} {
		equal(t, got, want)
	}
}

func TestDifferentFieldsGiveDifferentKeys(t *testing.T) {
	parts := []string{"", "a", ":", "-", "%", "3A", "2D", "25", "t", "rue"}
	fields := map[any]bool{nil: true, true: true}
	for _, a := range parts {
		for _, b := range parts {
			fields[a+b] = true
		}
	}
	for _, template := range []string{"k:{}:{}", "k:{}-{}", "k:{}3A-{}", "k:{}t{}"} {
		keys := map[string]bool{}
		for a := range fields {
			for b := range fields {
				keys[cacheguard.Key(template, a, b)] = true
			}
		}
		equal(t, len(keys), len(fields)*len(fields))
	}
}

func TestKeyNamesABadFieldOrTemplate(t *testing.T) {
	refuses := func(want, template string, fields ...any) {
		defer func() {
			if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
				t.Errorf("got %s, want a panic with %q", got, want)
			}
		}()
		cacheguard.Key(template, fields...)
	}
	for _, field := range []any{product{}, &product{}, []string{"a b"}, map[int]bool{}, func() {}} {
		refuses("name a field", "k:{}", field)
	}
	refuses("fields 1 and 2", "k:{}{}", 1, 2)
	refuses("fields 1 and 2", "k:{}a%{}", 1, 2)
	refuses("takes 1 fields, not 2", "k:{}", 1, 2)
}

func TestABadFieldIsTheErrorOfACachedCall(t *testing.T) {
	read := cacheguard.Cached(inMemory(t),
		func(id *any) string { return cacheguard.Key("k:{}", *id) },
		func(context.Context, *any) (int, error) { return 1, nil })
	var field any = product{}
	_, err := read(background, &field)
	for _, err := range []error{err, read.Invalidate(background, &field)} {
		equal(t, strings.Contains(fmt.Sprint(err), "name a field"), true)
	}
	defer func() { equal(t, strings.Contains(fmt.Sprint(recover()), "nil pointer"), true) }()
	_, _ = read(background, nil)
}
