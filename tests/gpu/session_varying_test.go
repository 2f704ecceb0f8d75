package gpu_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tests/harness"
)

// varyingPass runs once with each number of rows, checks the results, and returns how many runs replayed a graph.
func varyingPass(t *testing.T, s *session.Session, from, to int) int {
	t.Helper()
	before := s.Report().Replays
	for rows := from; rows <= to; rows++ {
		value := float32(before%1000) + float32(rows)
		require.Equal(t, float64(2*value), optionsRun(t, s, rows, value))
	}
	return int(s.Report().Replays - before)
}

// varyingUntil makes passes until at least so many runs of one replay a graph.
func varyingUntil(t *testing.T, s *session.Session, from, to, replays int) {
	t.Helper()
	for start := time.Now(); varyingPass(t, s, from, to) < replays; {
		require.Less(t, time.Since(start), time.Minute, "%d of the shapes never replay: %s", replays, s.Report())
	}
}

func varyingEach(t *testing.T, body func(t *testing.T, open func(settings ...string) *session.Session)) {
	t.Helper()
	path := optionsModel(2, "N").File(t)
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		if g.Lib.Has(abi.FeatureOwnGraphs) {
			t.Skip("SKIPPED: TensorRT for RTX makes its own graphs")
		}
		body(t, func(settings ...string) *session.Session {
			return optionsOpen(t, g, path, append(settings, "profile_axes=N:1..64")...)
		})
	})
}

func TestSessionReplaysEveryShapeThatRecurs(t *testing.T) {
	varyingEach(t, func(t *testing.T, open func(...string) *session.Session) {
		const shapes = 24
		s := open()
		// The last shape may replay on the general context first, and has one plain run when its own context comes.
		for start := time.Now(); ; {
			varyingUntil(t, s, 1, shapes, shapes)
			before := s.Report()
			for range 3 {
				varyingPass(t, s, 1, shapes)
			}
			if now := s.Report(); now.Replays == before.Replays+3*shapes && now.Captures == before.Captures {
				break
			}
			require.Less(t, time.Since(start), time.Minute, "the graphs do not settle: %s", s.Report())
		}
		assert.LessOrEqual(t, s.Report().Captures, int64(2*shapes))
	})
}

func TestSessionKeepsGraphsWithinTheirBudget(t *testing.T) {
	varyingEach(t, func(t *testing.T, open func(...string) *session.Session) {
		// Each of these leaves room for two contexts besides the general one, which the other shapes take in turn.
		for _, limit := range []string{"graph_memory=5MiB", "max_graphs=3"} {
			s := open(limit)
			varyingUntil(t, s, 1, 6, 2)
			for range 20 {
				assert.LessOrEqual(t, varyingPass(t, s, 1, 6), 2, limit)
			}
			if limit == "max_graphs=3" {
				// Shapes that no longer come give way to those that do.
				varyingUntil(t, s, 7, 12, 2)
			}
		}
	})
}

func TestSessionClosesWhileContextsAreMade(t *testing.T) {
	varyingEach(t, func(t *testing.T, open func(...string) *session.Session) {
		s := open()
		for range 3 {
			varyingPass(t, s, 1, 64)
		}
		assert.NoError(t, s.Close())
	})
}
