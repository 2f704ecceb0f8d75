package widen_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/puretrt/puretrt/internal/widen"
)

func at(numbers ...int64) widen.Profile { return widen.Profile{"x": widen.Exact(numbers, false)} }

func TestCandidatesAskForLessAndLess(t *testing.T) {
	span := func(low, high []int64) []widen.Profile {
		return []widen.Profile{{"x": {Min: low, Opt: []int64{5, 6}, Max: high}}}
	}
	assert.Equal(t, [][]widen.Profile{
		span([]int64{4, 1}, []int64{8, 8}),
		span([]int64{4, 6}, []int64{8, 8}),
		span([]int64{4, 6}, []int64{5, 8}),
		{at(4, 8), at(5, 6)},
		{at(5, 6)},
	}, widen.Candidates([]widen.Profile{at(4, 8)}, at(5, 6)))
}

func TestRebuildsAreFew(t *testing.T) {
	var profiles []widen.Profile
	builds := 0
	for n := range int64(1000) {
		for _, point := range []widen.Profile{at(n+1, 1000), at(1, 1000-n)} {
			if !widen.Covers(profiles, point) {
				profiles = widen.Candidates(profiles, point)[0]
				builds++
				assert.True(t, widen.Covers(profiles, point))
			}
		}
	}
	assert.Equal(t, 12, builds)
}

func TestSeparateProfilesAreBounded(t *testing.T) {
	profiles := []widen.Profile{at(0)}
	for n := range int64(20) {
		candidates := widen.Candidates(profiles, at(n+1))
		profiles = candidates[len(candidates)-2]
	}
	assert.Len(t, profiles, widen.MaxProfiles)
	assert.True(t, widen.Covers(profiles, at(20)))
	assert.False(t, widen.Covers(profiles, at(12)))
}
