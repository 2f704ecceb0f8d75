package harness

import (
	"flag"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// Property checks a property on a fixed number of cases from a fixed seed, so
// that a run is short and repeats. The flags -rapid.checks and -rapid.seed override both.
func Property(t *testing.T, cases int, property func(*rapid.T)) {
	t.Helper()
	for name, value := range map[string]string{
		"rapid.checks": strconv.Itoa(cases), "rapid.seed": "1", "rapid.nofailfile": "true", "rapid.shrinktime": "2s",
	} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			require.NoError(t, f.Value.Set(value))
			defer f.Value.Set(f.DefValue) //nolint:errcheck // A flag's default is valid.
		}
	}
	rapid.Check(t, property)
}

// Race reports whether the race detector is on.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// NothingToRace skips under the race detector a test in which that has nothing to watch, and which is slow.
func NothingToRace(t testing.TB, why string) {
	t.Helper()
	if Race() {
		t.Skip("the plain run covers this:", why)
	}
}

// CountsAllocations skips the test under the race detector, which makes sync.Pool drop items.
func CountsAllocations(t testing.TB) {
	t.Helper()
	if Race() {
		t.Skip("the race detector allocates")
	}
}
