// Package profile works out a model's optimization profiles: from ranges for its named axes
// or, if it was given none, from the shapes that it has been run with. It calls no native code.
package profile

import (
	"maps"
	"math"
	"reflect"
	"slices"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/trt"
)

// MaxProfiles bounds the profiles of an engine whose shapes no single range can hold.
const MaxProfiles = 8

// Exact returns the profile that takes only these shapes.
func Exact(shapes program.Shapes) trt.Profile {
	p := trt.Profile{}
	for name, numbers := range shapes {
		p[name] = trt.Range{Min: numbers, Opt: numbers, Max: numbers}
	}
	return p
}

// Candidates returns sets of profiles that take shapes, best first. Only a build
// can tell which ranges a graph allows, so each asks for less than the one before.
// All but the last also take what old takes, within MaxProfiles.
//
// A profile is always tuned for the shapes of one run, since a mixture of two
// need not be valid. Dimensions that are always equal get equal ranges.
func Candidates(old []trt.Profile, shapes program.Shapes) (candidates [][]trt.Profile) {
	add := func(profiles ...trt.Profile) {
		if !slices.ContainsFunc(candidates, func(c []trt.Profile) bool { return reflect.DeepEqual(c, profiles) }) {
			candidates = append(candidates, profiles)
		}
	}
	sameRank := func(r trt.Range, numbers []int64) bool { return len(r.Min) == len(numbers) }
	if last := len(old) - 1; last >= 0 && maps.EqualFunc(old[last], shapes, sameRank) {
		for _, m := range []margin{{below: true, above: true}, {above: true}, {}} {
			add(append(slices.Clone(old[:last]), m.widen(old[last], shapes))...)
		}
		add(append(slices.Clone(old[max(0, len(old)+1-MaxProfiles):]), Exact(shapes))...)
	}
	add(Exact(shapes))
	return candidates
}

// margin says on which sides a range grows by more than is needed now.
type margin struct{ below, above bool }

func (m margin) widen(old trt.Profile, shapes program.Shapes) trt.Profile {
	wider, raised := trt.Profile{}, false
	for name, r := range old {
		r.Min, r.Max = slices.Clone(r.Min), slices.Clone(r.Max)
		for i, n := range shapes[name] {
			switch {
			case n > r.Max[i]:
				r.Max[i], raised = m.newMax(r.Max[i], n), true
			case n < r.Min[i] && m.below:
				r.Min[i] = min(n, 1) // A low minimum costs neither memory nor speed.
			case n < r.Min[i]:
				r.Min[i] = n
			}
		}
		wider[name] = r
	}
	if raised {
		for name, r := range wider {
			r.Opt = shapes[name]
			wider[name] = r
		}
	}
	return wider
}

func (m margin) newMax(old, n int64) int64 {
	if !m.above || old > math.MaxInt32/2 {
		return n
	}
	return max(n, 2*old)
}
