package session

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/compile/build"
	"github.com/puretrt/puretrt/internal/compile/profile"
	"github.com/puretrt/puretrt/internal/compile/profile/shapespec"
	"github.com/puretrt/puretrt/trt"
)

// setting is one field of one Options, seen as text.
type setting struct {
	// get returns "" if the field is zero.
	get func() string
	// set leaves the field alone if it fails.
	set func(string) error
	// opaque marks a field whose text is only a description, which set cannot read back.
	opaque bool
}

// bare removes what shells, environment files and pasting leave round a value.
func bare(s string) string { return shapespec.Bare(s) }

// expandHome does for ~/ what a shell does not do after key= or in an environment file.
func expandHome(path string) string {
	if strings.HasPrefix(filepath.ToSlash(path), "~/") {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, path[2:])
		}
	}
	return path
}

func parseBool(s string) (bool, error) {
	switch strings.ToLower(bare(s)) {
	case "1", "true", "on", "yes":
		return true, nil
	case "0", "false", "off", "no":
		return false, nil
	}
	return false, errors.New("want 0 or 1 (or false or true)")
}

// scalar makes a setting of a parser and a printer.
func scalar[T comparable](p *T, parse func(string) (T, error), format func(T) string) setting {
	return setting{
		get: func() string {
			if *p == *new(T) {
				return ""
			}
			return format(*p)
		},
		set: func(s string) error {
			v, err := parse(s)
			if err == nil {
				*p = v
			}
			return err
		},
	}
}

func boolean(p *bool) setting { return scalar(p, parseBool, func(bool) string { return "1" }) }

// negated is a key that is on by default, for a field that turns it off.
func negated(p *bool) setting {
	return scalar(p, func(s string) (bool, error) {
		on, err := parseBool(s)
		return !on, err
	}, func(bool) string { return "0" })
}

// threeWay is a boolean whose zero value is neither on nor off.
func threeWay[T ~int](p *T, on, off T) setting {
	return scalar(p, func(s string) (T, error) {
		v, err := parseBool(s)
		switch {
		case strings.EqualFold(bare(s), "auto"):
			return 0, nil
		case err != nil:
			return 0, errors.New("want 0, 1 or auto")
		case v:
			return on, nil
		}
		return off, nil
	}, func(v T) string {
		switch v {
		case on:
			return "1"
		case off:
			return "0"
		}
		return fmt.Sprintf("%T(%d)", v, int(v))
	})
}

func parseInt(s string, low, high int) (int, error) {
	n, err := strconv.Atoi(bare(s))
	switch {
	case err == nil && low <= n && n <= high:
		return n, nil
	case high == math.MaxInt32 && n <= high:
		return 0, fmt.Errorf("want a whole number, %d or more", low)
	}
	return 0, fmt.Errorf("want a whole number from %d to %d", low, high)
}

func number[T ~int](p *T, low, high int) setting {
	return scalar(p, func(s string) (T, error) {
		n, err := parseInt(s, low, high)
		return T(n), err
	}, func(n T) string { return strconv.Itoa(int(n)) })
}

// optional is a number for which 0 is a real setting. The text unset stands for nil.
func optional(p **int, high int, unset string) setting {
	return scalar(p, func(s string) (*int, error) {
		if v := bare(s); v == unset || strings.EqualFold(v, "auto") {
			return nil, nil
		}
		n, err := parseInt(s, 0, high)
		return &n, err
	}, func(n *int) string { return strconv.Itoa(*n) })
}

// byteCount takes no MB or GB, which some read as powers of ten and others as powers of two.
func byteCount(p *int64) setting {
	return scalar(p, func(s string) (int64, error) {
		digits, shift := strings.ToLower(bare(s)), 0
		for i, unit := range []string{"kib", "mib", "gib"} {
			if before, ok := strings.CutSuffix(digits, unit); ok {
				digits, shift = strings.TrimSpace(before), 10*(i+1)
				break
			}
		}
		n, err := strconv.ParseInt(digits, 10, 64)
		if err != nil || n < 0 || n > math.MaxInt64>>shift {
			return 0, errors.New("want a whole number of bytes, KiB, MiB or GiB, such as 1073741824 or 1GiB")
		}
		return n << shift, nil
	}, func(n int64) string { return strconv.FormatInt(n, 10) })
}

var errNUL = errors.New("it holds a NUL character")

func text(p *string) setting {
	return scalar(p, func(s string) (string, error) {
		if strings.ContainsRune(s, 0) {
			return "", errNUL
		}
		return expandHome(bare(s)), nil
	}, func(s string) string { return s })
}

// checked adds a check of the text to a setting.
func checked(s setting, check func(string) error) setting {
	return setting{get: s.get, set: func(v string) error {
		if err := check(bare(v)); err != nil {
			return err
		}
		return s.set(v)
	}}
}

// checkOps refuses another separator, which would make one name that matches no node.
func checkOps(ops string) error {
	for op := range strings.SplitSeq(ops, ",") {
		if strings.ContainsAny(bare(op), "; \t\r\n|[]，") {
			return errors.New("want op types separated by commas, as in NonZero,RoiAlign")
		}
	}
	return nil
}

// checkTactics knows the names of all lines, so that a slip shows even when the engine is cached.
func checkTactics(edits string) error {
	if edits == "" {
		return nil
	}
	names := []string{"CUBLAS", "CUBLAS_LT", "CUDNN", "EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS"}
	signs := map[string]byte{}
	for item := range strings.SplitSeq(edits, ",") {
		item = strings.TrimSpace(item)
		name := strings.Replace(strings.ToUpper(item[min(1, len(item)):]), "CUBLASLT", "CUBLAS_LT", 1)
		if !slices.Contains(names, name) || item[0] != '+' && item[0] != '-' {
			return fmt.Errorf("%q is not + or - followed by one of %s", item, strings.Join(names, ", "))
		}
		if sign, seen := signs[name]; seen && sign != item[0] {
			return fmt.Errorf("%s is both added and removed", name)
		}
		signs[name] = item[0]
	}
	return nil
}

func list(p *[]string, separator string) setting {
	return setting{
		get: func() string { return strings.Join(*p, separator) },
		set: func(s string) error {
			if strings.ContainsRune(s, 0) {
				return errNUL
			}
			*p = nil
			for item := range strings.SplitSeq(bare(s), separator) {
				item = bare(item)
				if item != "" {
					*p = append(*p, expandHome(item))
				}
			}
			return nil
		},
	}
}

// content takes the bytes themselves where ONNX Runtime takes their address.
func content(p *[]byte) setting {
	return setting{
		opaque: true,
		get: func() string {
			if len(*p) == 0 {
				return ""
			}
			return fmt.Sprintf("<%d bytes>", len(*p))
		},
		set: func(s string) error {
			if len(s) <= len("18446744073709551615") {
				if _, err := strconv.ParseUint(s, 0, 64); err == nil {
					return errors.New("want the bytes themselves, not their address")
				}
			}
			*p = []byte(s)
			return nil
		},
	}
}

// streamSetting takes only the address of a stream that package cuda knows: CUDA would crash on any other number.
func streamSetting(p **cuda.Stream) setting {
	s := scalar(p, func(s string) (*cuda.Stream, error) {
		address, err := strconv.ParseUint(bare(s), 0, 64)
		if err == nil && address == 0 {
			return nil, nil
		}
		if stream := cuda.FindStream(uintptr(address)); stream != nil && err == nil {
			return stream, nil
		}
		return nil, errors.New("want the Handle of an open cuda.Stream of this process; make one of another library's stream with cuda.Device.WrapStream")
	}, func(s *cuda.Stream) string { return strconv.FormatUint(uint64(s.Handle()), 10) })
	s.opaque = true
	return s
}

// childSetting is build_in_child. Without BuildMain a child would run the program itself.
func childSetting(p *bool) setting {
	return checked(boolean(p), func(s string) error {
		if on, _ := parseBool(s); on && !build.Ready() {
			return errors.New("a child process needs a call of session.BuildMain first in main")
		}
		return nil
	})
}

func minOf(r *trt.Range) *[]int64 { return &r.Min }
func optOf(r *trt.Range) *[]int64 { return &r.Opt }
func maxOf(r *trt.Range) *[]int64 { return &r.Max }

// shapes is one bound of every range. Setting it replaces that bound and keeps the other two.
func shapes(p *[]trt.Profile, bound func(*trt.Range) *[]int64) setting {
	return setting{
		opaque: true,
		get: func() string {
			var entries []shapespec.Entry
			for _, profile := range *p {
				for _, name := range slices.Sorted(maps.Keys(profile)) {
					if dims := *bound(new(profile[name])); len(dims) > 0 {
						entries = append(entries, shapespec.Entry{Name: name, Dims: dims})
					}
				}
			}
			return shapespec.Format(entries)
		},
		set: func(s string) error {
			entries, err := shapespec.Parse(s)
			if err != nil {
				return err
			}
			var profiles []trt.Profile // new maps, since copies of the Options share the old ones
			at := func(k int) trt.Profile {
				for len(profiles) <= k {
					profiles = append(profiles, trt.Profile{})
				}
				return profiles[k]
			}
			for k, profile := range *p {
				for name, r := range profile {
					*bound(&r) = nil
					if len(r.Min)+len(r.Opt)+len(r.Max) > 0 {
						at(k)[name] = r
					}
				}
			}
			mentions := map[string]int{}
			for _, e := range entries {
				profile := at(mentions[e.Name])
				mentions[e.Name]++
				r := profile[e.Name]
				*bound(&r) = e.Dims
				profile[e.Name] = r
			}
			*p = profiles
			return nil
		},
	}
}

// axisRanges is profile_axes.
func axisRanges(p *map[string]Axis) setting {
	return setting{
		opaque: true,
		get:    func() string { return profile.FormatAxes(convertAxes[profile.Axis](*p)) },
		set: func(s string) error {
			axes, err := profile.ParseAxes(s)
			if err == nil {
				*p = convertAxes[Axis](axes)
			}
			return err
		},
	}
}

func convertAxes[To, From Axis | profile.Axis](from map[string]From) map[string]To {
	if from == nil {
		return nil
	}
	to := make(map[string]To, len(from))
	for name, a := range from {
		to[name] = To(a)
	}
	return to
}
