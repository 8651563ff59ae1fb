package cacheguard

import (
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	hexDigits = "0123456789abcdefABCDEF"
	nilText   = "<nil>"
)

// Key puts each field in the place of a {} of the template: Key("doc:{}:{}", team, name). It
// percent-encodes what could make two calls share a key, and leaves ordinary ids and text as they are.
//
// A field is text, bytes, a number, a bool, a [time.Time], a [fmt.Stringer], nil, or a pointer to
// one. Key panics for any other type, and for a template that does not fit or part its fields.
// In the key function of a [CachedFunc], that panic becomes the call's error.
func Key(template string, fields ...any) string {
	literals := strings.Split(template, "{}")
	if len(literals) != len(fields)+1 {
		refuseKey("the key %q takes %d fields, not %d", template, len(literals)-1, len(fields))
	}
	key := append(make([]byte, 0, 64), literals[0]...)
	var before string
	for i, field := range fields {
		var after string
		if i+1 < len(fields) {
			if after = separator(literals[i+1]); after == "" {
				refuseKey("nothing parts fields %d and %d of the key %q: put a colon there", i+1, i+2, template)
			}
		}
		switch text, kind := fieldText(field); kind {
		case wordField:
			key = append(key, text...)
		case textField:
			key = appendEncoded(key, text, before, after)
		default:
			refuseKey("field %d of the key %q is a %T, which has no stable text: name a field of it",
				i+1, template, field)
		}
		key, before = append(key, literals[i+1]...), after
	}
	return string(key)
}

// A keyError is what Key panics with.
type keyError string

func (e keyError) Error() string { return string(e) }

func refuseKey(format string, args ...any) {
	panic(keyError("cacheguard: " + fmt.Sprintf(format, args...)))
}

// buildKey runs a key function, and gives the panic of a [Key] in it as an error.
func buildKey[A any](key func(A) string, arg A) (built string, err error) {
	returned := false
	defer func() {
		if returned {
			return
		}
		switch value := recover().(type) {
		case nil: // runtime.Goexit
		case keyError:
			err = value
		default:
			panic(value)
		}
	}()
	built, returned = key(arg), true
	return built, nil
}

// separator gives the character of a literal that the fields beside it must not hold, if it has one.
func separator(literal string) string {
	if strings.Contains(literal, ":") {
		return ":"
	}
	rest := strings.TrimLeft(literal, hexDigits+"%")
	_, size := utf8.DecodeRuneInString(rest)
	return rest[:size]
}

type fieldKind int

const (
	unstableField fieldKind = iota
	wordField               // the real nil, true or false
	textField
)

func fieldText(field any) (string, fieldKind) {
	if field == nil || isNilPointer(field) {
		return nilText, wordField
	}
	switch field := field.(type) {
	case string:
		return field, textField
	case []byte:
		return string(field), textField
	case time.Time: // its String has a reading of the monotonic clock
		return field.Format(time.RFC3339Nano), textField
	case *time.Time:
		return fieldText(*field)
	case fmt.Stringer:
		return field.String(), textField
	}
	switch v := reflect.ValueOf(field); {
	case v.Kind() == reflect.Pointer:
		return fieldText(v.Elem().Interface())
	case v.Kind() == reflect.Bool:
		return fmt.Sprint(field), wordField
	case v.Kind() == reflect.String || v.CanInt() || v.CanUint() || v.CanFloat():
		return fmt.Sprint(field), textField
	}
	return "", unstableField
}

func appendEncoded(key []byte, text, before, after string) []byte {
	start := len(key)
	for len(text) > 0 {
		_, size := utf8.DecodeRuneInString(text)
		character := text[:size]
		text = text[size:]
		looksEncoded := character == "%" && len(text) >= 2 && strings.Trim(text[:2], hexDigits) == ""
		if looksEncoded || character == ":" || character == before || character == after {
			key = appendPercents(key, character)
		} else {
			key = append(key, character...)
		}
	}
	for _, word := range [...]string{nilText, "true", "false"} {
		if string(key[start:]) == word {
			return append(appendPercents(key[:start], word[:1]), word[1:]...)
		}
	}
	return key
}

func appendPercents(key []byte, character string) []byte {
	for i := range len(character) {
		key = fmt.Appendf(key, "%%%02X", character[i])
	}
	return key
}
