package session

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Key describes a key of [Options.Set].
type Key struct {
	Name string `json:"name"`
	// Variables are the environment variables that stand in for it. The first that is set counts.
	Variables []string `json:"variables,omitempty"`
	// Help is one line.
	Help string `json:"help"`
}

// Keys lists the keys of [Options.Set], with related ones together.
func Keys() (keys []Key) {
	for _, row := range new(Options).table() {
		keys = append(keys, Key{Name: row.key, Variables: row.variableNames(), Help: row.help})
	}
	return keys
}

func (row *option) variableNames() (names []string) {
	for _, name := range row.variables {
		names = append(names, strings.Replace(name, "*", "ORT_TENSORRT", 1))
	}
	return names
}

// Set sets an option by its key: one of ONNX Runtime's TensorRT provider, or of this
// package (see [Keys]). The value beats the option's environment variable, even if it
// is the default. An unknown key or a malformed value is an error, and changes nothing.
// How options fit together is checked when they are used, so any order of calls will do.
func (o *Options) Set(key, value string) error {
	key, table := bare(key), o.table()
	i := table.index(key)
	if i < 0 {
		if near := nearestKey(key); near != "" {
			return fmt.Errorf("unknown option %.80q: did you mean %s?", key, near)
		}
		return fmt.Errorf("unknown option %.80q: docs/onnx-runtime.md lists the keys", key)
	}
	if err := table[i].set(value); err != nil {
		return fmt.Errorf("option %s=%.80q: %w", key, value, err)
	}
	o.given[i/64] |= 1 << (i % 64)
	return nil
}

// explicit returns the keys whose values the caller has chosen.
func (o *Options) explicit() map[string]bool {
	keys := map[string]bool{}
	for i, row := range o.table() {
		keys[row.key] = o.given[i/64]&(1<<(i%64)) != 0 || row.get() != ""
	}
	return keys
}

// String lists the options that are not at their defaults, as key=value. Those with no key follow, by their Go names.
func (o Options) String() string {
	var parts []string
	for _, row := range o.table() {
		value := row.get()
		if value == "" {
			continue
		}
		if strings.ContainsFunc(value, func(r rune) bool { return r == ' ' || r == '"' || !unicode.IsPrint(r) }) {
			value = strconv.Quote(value)
		}
		parts = append(parts, row.key+"="+value)
	}
	if n := len(o.Build.Calibration); n > 0 {
		parts = append(parts, fmt.Sprintf("Build.Calibration=<%d ranges>", n))
	}
	for _, hook := range []struct {
		name string
		set  bool
	}{
		{"EngineCache.Cipher", o.EngineCache.Cipher != nil}, {"Library", o.Library != nil},
		{"Allocator", o.Allocator != nil}, {"Logger", o.Logger != nil}, {"Progress", o.Progress != nil},
	} {
		if hook.set {
			parts = append(parts, hook.name+"=<set>")
		}
	}
	if parts == nil {
		return "defaults"
	}
	return strings.Join(parts, " ")
}

// nearestKey returns the key that was most likely meant, or "". It also knows the keys by
// their variables and by the method names of the ort crate, which lack trt_ and _enable.
func nearestKey(key string) (nearest string) {
	if len(key) > 80 {
		return ""
	}
	core := func(s string) string {
		s = strings.ReplaceAll(strings.ToLower(strings.TrimLeft(s, "-")), "-", "_")
		for _, prefix := range []string{"ort_tensorrt_", "ort_", "with_", "trt_", "enable_", "user_"} {
			s = strings.TrimPrefix(s, prefix)
		}
		return strings.TrimSuffix(s, "_enable")
	}
	typed := core(key)
	best := len(typed)/3 + 1
	for _, row := range Keys() {
		for _, name := range append(row.Variables, row.Name) {
			d := min(editDistance(typed, core(name)), editDistance(typed, core(name)+"_enable"))
			if len(typed) >= 5 && strings.Contains(core(name), typed) {
				d = min(d, 1)
			}
			if d < best {
				nearest, best = row.Name, d
			}
		}
	}
	return nearest
}

// editDistance is Levenshtein's, over bytes.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
