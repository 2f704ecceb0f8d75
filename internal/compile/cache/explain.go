package cache

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// explain says why an entry is absent, by comparing key with the closest entry of the same model.
func (s *Store) explain(key Key, m *Miss) *Miss {
	if m.Kind != Absent {
		return m
	}
	if _, err := os.Stat(m.Path); err == nil && s.Cipher != nil {
		m.Reason = "the encrypted plan lacks the " + metaExt + " file that says what it was built from"
		return m
	}
	m.Reason = "the cache has no engine for this model"
	infos, _ := s.List()
	var nearest []string
	for _, info := range infos { // most recently used first, which breaks ties
		if info.Problem != "" || info.Path == m.Path {
			continue
		}
		diffs := differences(info.Fields, key.fields)
		if len(diffs) == 0 {
			m.Reason = "the engine is cached as " + filepath.Base(info.Path) + ", with another prefix, suffix or encryption setting"
			return m
		}
		if info.Model == key.model && (nearest == nil || len(diffs) < len(nearest)) {
			nearest = diffs
		}
	}
	if nearest != nil {
		m.Reason = strings.Join(nearest, "; ")
	}
	return m
}

func differences(cached, wanted []Field) []string {
	labels := map[string]bool{}
	for _, f := range slices.Concat(cached, wanted) {
		labels[f.Label] = true
	}
	var diffs []string
	for _, label := range slices.Sorted(maps.Keys(labels)) {
		other := func(f Field) bool { return f.Label != label }
		was, now := slices.DeleteFunc(slices.Clone(cached), other), slices.DeleteFunc(slices.Clone(wanted), other)
		if slices.Equal(was, now) {
			continue
		}
		text := label + " differs"
		if strings.HasSuffix(label, "s") {
			text = label + " differ"
		}
		if !slices.ContainsFunc(slices.Concat(was, now), func(f Field) bool { return f.Hashed }) {
			text += fmt.Sprintf(" (cached %s, now %s)", shown(was), shown(now))
		}
		diffs = append(diffs, text)
	}
	return diffs
}

func shown(fields []Field) string {
	var values []string
	for _, f := range fields {
		values = append(values, strconv.Quote(f.Value))
	}
	return cmp.Or(strings.Join(values, ", "), "unset")
}
