package trtexec

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt/builder"
)

// named maps tensor or layer names to values. A name may hold one *, which matches any text.
type named[T any] map[string]T

func matches(pattern, name string) bool {
	before, after, wild := strings.Cut(pattern, "*")
	return pattern == name || wild && len(name) >= len(before)+len(after) && strings.HasPrefix(name, before) && strings.HasSuffix(name, after)
}

// find returns the value for a name: that of the exact name, or else of the longest pattern that matches.
func (n named[T]) find(name string) (value T, found bool) {
	if exact, ok := n[name]; ok {
		return exact, true
	}
	longest := 0
	for _, pattern := range sortedKeys(n) {
		if matches(pattern, name) && len(pattern) > longest {
			value, found, longest = n[pattern], true, len(pattern)
		}
	}
	return value, found
}

// check refuses an entry that matches none of the inputs.
func (n named[T]) check(flag string, inputs []tensor.Info) error {
	var names []string
	for _, in := range inputs {
		names = append(names, in.Name)
	}
	for _, pattern := range sortedKeys(n) {
		if !slices.ContainsFunc(names, func(name string) bool { return matches(pattern, name) }) {
			return fmt.Errorf("%s: there is no input %q: the inputs are %q", flag, pattern, names)
		}
	}
	return nil
}

// parseNamed reads name:value,... A name ends at the last colon, or is in single quotes.
func parseNamed[T any](text, example string, parse func(string) (T, error)) (named[T], error) {
	n := named[T]{}
	for entry := range strings.SplitSeq(strings.TrimSuffix(text, ","), ",") {
		name, rest, ok := "", "", false
		if colon := strings.LastIndexByte(entry, ':'); strings.HasPrefix(entry, "'") {
			name, rest, ok = strings.Cut(entry[1:], "':")
		} else if colon >= 0 {
			name, rest, ok = entry[:colon], entry[colon+1:], true
		}
		if !ok || name == "" {
			return nil, fmt.Errorf("%q is not a name, a colon and a value: write %s", entry, example)
		}
		if strings.Count(name, "*") > 1 {
			return nil, fmt.Errorf("%q has more than one *", name)
		}
		if _, twice := n[name]; twice {
			return nil, fmt.Errorf("%q is given twice", name)
		}
		value, err := parse(rest)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", name, err)
		}
		n[name] = value
	}
	return n, nil
}

type shapes = named[tensor.Shape]

func parseShapes(text string) (shapes, error) {
	return parseNamed(text, "name:1x3x224x224, with commas between inputs", func(text string) (tensor.Shape, error) {
		dims := tensor.Shape{}
		if text == "" || text == "scalar" {
			return dims, nil
		}
		for field := range strings.SplitSeq(text, "x") {
			n, err := strconv.ParseInt(field, 10, 64)
			if err != nil {
				return nil, fmt.Errorf("%q is not whole numbers joined by a small x", text)
			}
			dims = append(dims, n)
		}
		return dims, nil
	})
}

func parseInt(text string, low, high int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < low || n > high {
		return 0, fmt.Errorf("want a whole number from %d to %d", low, high)
	}
	return n, nil
}

// parseNumber takes only decimal numbers from 0 to high.
func parseNumber(text string, high float64) (float64, error) {
	v, err := strconv.ParseFloat(text, 64)
	if err != nil || strings.Trim(text, "0123456789.eE+") != "" || v > high {
		return 0, fmt.Errorf("want a number from 0 to %s", strconv.FormatFloat(high, 'f', 0, 64))
	}
	return v, nil
}

func parseDuration(text string, unit time.Duration) (time.Duration, error) {
	const year = 365 * 24 * time.Hour
	v, err := parseNumber(text, float64(year/unit))
	return time.Duration(v * float64(unit)), err
}

func parseMilliseconds(text string) (time.Duration, error) {
	return parseDuration(text, time.Millisecond)
}

// parseSeconds also takes -1, for no limit.
func parseSeconds(text string) (time.Duration, error) {
	if text == "-1" {
		return -1, nil
	}
	return parseDuration(text, time.Second)
}

func parseFiles(text string) (named[string], error) {
	return parseNamed(text, `name:file.bin, or 'name':C:\file.bin`, func(path string) (string, error) { return path, nil })
}

var sizeSuffix = regexp.MustCompile(`^(.*?)(B|[KMG](?:I?B)?)$`)

// parseSize reads bytes with a suffix, or else a number of units.
func parseSize(text string, unit float64) (int64, error) {
	number := text
	if parts := sizeSuffix.FindStringSubmatch(strings.ToUpper(text)); parts != nil {
		number, unit = parts[1], math.Pow(1024, float64(strings.IndexByte("BKMG", parts[2][0])))
	}
	v, err := parseNumber(number, (1<<62)/unit)
	if err != nil {
		return 0, fmt.Errorf("%q is not a size: write a number and one of B, K, M and G, as in 4096M", text)
	}
	return int64(v * unit), nil
}

var layouts = []string{"chw", "chw2", "chw4", "hwc8", "chw16", "chw32", "dhwc8", "cdhw32", "hwc", "dhwc", "hwc16", "dla_linear", "dla_hwc4"}

// parseFormats reads [type:]layout,...
func parseFormats(text string) (formats []builder.Format, err error) {
	for entry := range strings.SplitSeq(text, ",") {
		var f builder.Format
		if kind, layout, typed := strings.Cut(entry, ":"); typed {
			if err := f.DataType.UnmarshalText([]byte(kind)); err != nil {
				return nil, err
			}
			entry = layout
		}
		// Of layouts that are joined by +, any will do.
		choices := strings.Split(entry, "+")
		entry = choices[max(slices.Index(choices, "chw"), 0)]
		switch {
		case !slices.Contains(layouts, entry):
			return nil, fmt.Errorf("%q is not a layout: use one of %s", entry, strings.Join(layouts, ", "))
		case entry != "chw":
			f.Layout = strings.ToUpper(entry)
		}
		formats = append(formats, f)
	}
	return formats, nil
}
