package cacheguard_test

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"cacheguard"
)

// For profiles. scripts/bench gives the figures.
func BenchmarkHit(b *testing.B) {
	s, load := startServer(b, ""), returning(strings.Repeat("v", 100))
	cancellable, cancel := context.WithCancel(background)
	defer cancel()
	for _, each := range []struct {
		name  string
		guard *cacheguard.Guard
		ctx   context.Context
	}{
		{"server", s.guard(cacheguard.Options{}), background},
		{"cancellable", s.guard(cacheguard.Options{}), cancellable},
		{"local", s.guard(withLocal), cancellable},
	} {
		b.Run(each.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := each.guard.GetOrLoad(each.ctx, "k", load); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	b.Run("plain", func(b *testing.B) {
		must(b, s.Set(background, "k", strings.Repeat("v", 100), 0).Err())
		b.ReportAllocs()
		for b.Loop() {
			if _, err := s.Get(background, "k").Bytes(); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkMiss(b *testing.B) {
	guard, load := startServer(b, "").guard(withLocal), returning(strings.Repeat("v", 100))
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		get(b, guard, strconv.Itoa(i), load)
	}
}
