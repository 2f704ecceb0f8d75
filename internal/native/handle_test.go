package native

import (
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestChildrenAreDestroyedFirst(t *testing.T) {
	for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		var handles []*Handle
		var destroyed []string
		var parent *Handle
		for _, kind := range []string{"runtime", "engine", "context"} {
			parent = NewHandle(kind, 0, nil, func() error {
				destroyed = append(destroyed, kind)
				return nil
			}, parent)
			handles = append(handles, parent)
		}
		assert.Equal(t, map[string]int{"runtime": 1, "engine": 1, "context": 1}, Live())
		for _, i := range order {
			require.NoError(t, handles[i].Close())
			require.NoError(t, handles[i].Close())
			assert.True(t, handles[i].Closed())
			assert.ErrorIs(t, handles[i].Borrow(), ErrClosed)
		}
		assert.Equal(t, []string{"context", "engine", "runtime"}, destroyed)
		assert.Empty(t, Live())
	}
}

func TestCloseWaitsForUses(t *testing.T) {
	for range 50 {
		var gone atomic.Bool
		h := NewHandle("thing", 0, nil, func() error {
			gone.Store(true)
			return nil
		})
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for h.Enter() == nil {
					time.Sleep(time.Microsecond)
					assert.False(t, gone.Load())
					h.Leave()
				}
			})
		}
		time.Sleep(100 * time.Microsecond)
		require.NoError(t, h.Close())
		assert.True(t, gone.Load())
		wg.Wait()
	}
}

func TestTheLastCloseReportsEveryDestructor(t *testing.T) {
	memory := NewHandle("memory", 0, nil, func() error { return io.EOF })
	stream := NewHandle("stream", 0, nil, func() error { return io.ErrClosedPipe })
	stream.Hold(memory, nil, memory)
	require.NoError(t, memory.Close())
	err := stream.Close()
	assert.ErrorIs(t, err, io.EOF)
	assert.ErrorIs(t, err, io.ErrClosedPipe)
	assert.Empty(t, Live())
}

func TestNilHandle(t *testing.T) {
	type thing struct{ Owned }
	h := HandleOf((*thing)(nil))
	assert.ErrorContains(t, h.Do("run", nil), "run: use of a nil")
	assert.NoError(t, h.Close())
}
