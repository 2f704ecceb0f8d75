package ort_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/tests/harness"
)

func TestThreadsAreAsManyAsAskedFor(t *testing.T) {
	orttest.Require(t)
	added := func(threads int) int {
		before := len(harness.Must(os.ReadDir("/proc/self/task"))(t))
		harness.Open(ort.Options{Threads: threads}.NewSession(t.Context(), negate()))(t)
		return len(harness.Must(os.ReadDir("/proc/self/task"))(t)) - before
	}
	// The caller's thread is one of them. Go may start a few of its own meanwhile.
	assert.InDelta(t, 0, added(0), 4)
	assert.InDelta(t, 36, added(37), 4)
}
