package cacheguard

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
)

// JSON is the codec of [encoding/json]. It refuses a value that would not come back as it went in,
// and names the field: data that is unexported or tagged "-", say, or an int64 in an any.
//
// A time keeps its instant and its offset, an empty slice or map may come back as nil, and a type
// that marshals and unmarshals itself is trusted.
func JSON[T any]() Codec[T] { return jsonCodec[T]{} }

type jsonCodec[T any] struct{}

func (c jsonCodec[T]) Marshal(value T) ([]byte, error) {
	// By pointer, so that methods with a pointer receiver are used.
	data, err := json.Marshal(&value)
	back := value // after an error, comparing it with itself finds the field that JSON cannot hold
	if err == nil {
		if back, err = c.Unmarshal(data); err != nil {
			return nil, fmt.Errorf("%w. Give the field a concrete type, or use another codec", err)
		}
	}
	if lost := findLoss(reflect.ValueOf(&value).Elem(), reflect.ValueOf(&back).Elem(), 0); lost != nil {
		return nil, lost
	}
	return data, err
}

func (jsonCodec[T]) Unmarshal(data []byte) (T, error) {
	var value T
	err := json.Unmarshal(data, &value)
	return value, err
}

const (
	maxDepth     = 30_000 // past what encoding/json decodes
	maxPathSteps = 20
)

// A loss is a part of a value that JSON does not give back.
type loss struct {
	steps  []string // of its path, from the inside out
	remedy string
}

func (l *loss) Error() string {
	steps := slices.Clone(l.steps[max(0, len(l.steps)-maxPathSteps):])
	slices.Reverse(steps)
	return fmt.Sprintf("JSON would not give value%s back as it is: %s, or use another codec",
		strings.Join(steps, ""), l.remedy)
}

func (l *loss) at(format string, step any) *loss {
	l.steps = append(l.steps, fmt.Sprintf(format, step))
	return l
}

func lossUnless(same bool, remedy string) *loss {
	if same {
		return nil
	}
	return &loss{remedy: remedy}
}

// findLoss compares a value with what came back, which has the same type.
func findLoss(in, out reflect.Value, depth int) *loss {
	const leaveOut = "leave it out"
	if depth++; depth > maxDepth {
		return &loss{remedy: "break its cycle"}
	}
	if in.CanInterface() && in.Type() == reflect.TypeFor[time.Time]() {
		a, b := in.Interface().(time.Time), out.Interface().(time.Time)
		return lossUnless(a.Equal(b), "convert it to UTC")
	}
	if in.CanInterface() && in.Kind() != reflect.Pointer && marshalsItself(in.Type()) && !out.IsZero() {
		return nil
	}
	switch in.Kind() {
	case reflect.Pointer, reflect.Interface:
		if in.IsNil() || out.IsNil() {
			return lossUnless(in.IsNil() == out.IsNil(), leaveOut)
		}
		if a, b := in.Elem().Type(), out.Elem().Type(); a != b {
			return &loss{remedy: fmt.Sprintf("its %v would become a %v, so declare its type in place of any", a, b)}
		}
		return findLoss(in.Elem(), out.Elem(), depth)
	case reflect.Struct:
		return findLostField(in, out, depth)
	case reflect.Slice, reflect.Array:
		if in.Len() != out.Len() {
			return &loss{remedy: leaveOut}
		}
		if in.Type() == reflect.TypeFor[[]byte]() && bytes.Equal(in.Bytes(), out.Bytes()) {
			return nil
		}
		for i := range in.Len() {
			if lost := findLoss(in.Index(i), out.Index(i), depth); lost != nil {
				return lost.at("[%d]", i)
			}
		}
		return nil
	case reflect.Map:
		for key, item := range in.Seq2() {
			lost := &loss{remedy: "give the map keys that are numbers or UTF-8 text"}
			if back := out.MapIndex(key); back.IsValid() {
				lost = findLoss(item, back, depth)
			}
			if lost != nil {
				return lost.at("[%#v]", key)
			}
		}
		return nil
	case reflect.Func, reflect.Chan:
		return lossUnless(in.IsNil(), leaveOut)
	case reflect.Float32, reflect.Float64:
		return lossUnless(in.Float() == out.Float() && !math.IsInf(in.Float(), 0), "make it a finite number")
	case reflect.String:
		return lossUnless(in.String() == out.String(), "make it a []byte if it is not UTF-8")
	}
	return lossUnless(in.Equal(out), leaveOut)
}

func findLostField(in, out reflect.Value, depth int) *loss {
	for i := range in.NumField() {
		lost := findLoss(in.Field(i), out.Field(i), depth)
		if lost == nil {
			continue
		}
		switch field := in.Type().Field(i); {
		case isProtobufState(in.Type(), field):
			continue
		case !field.IsExported() && !field.Anonymous:
			lost = &loss{remedy: "export the field"}
		case field.Tag.Get("json") == "-":
			lost = &loss{remedy: `clear the field, remove its tag "-"`}
		}
		return lost.at(".%s", in.Type().Field(i).Name)
	}
	return nil
}

// isProtobufState tells the fields in which a generated message holds no data.
func isProtobufState(t reflect.Type, field reflect.StructField) bool {
	type message interface{ ProtoMessage() }
	return (field.Name == "state" || field.Name == "sizeCache") && implements[message](t)
}

// marshalsItself is false for a struct that may only have the methods of a field that it embeds.
func marshalsItself(t reflect.Type) bool {
	if t.PkgPath() == "" && t.Kind() != reflect.Struct && t.Kind() != reflect.Pointer {
		return false // it can have no methods
	}
	asJSON := implements[json.Marshaler](t) && implements[json.Unmarshaler](t)
	if !asJSON && !(implements[encoding.TextMarshaler](t) && implements[encoding.TextUnmarshaler](t)) {
		return false
	}
	for i := 0; t.Kind() == reflect.Struct && t.NumField() > 1 && i < t.NumField(); i++ {
		if field := t.Field(i); field.Anonymous && marshalsItself(field.Type) {
			return false
		}
	}
	return true
}

func implements[I any](t reflect.Type) bool {
	if t.Kind() != reflect.Pointer {
		t = reflect.PointerTo(t)
	}
	return t.Implements(reflect.TypeFor[I]())
}
