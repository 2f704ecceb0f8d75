package pool

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tensor"
)

// together runs four batches of eight rows at once, each on an instance of its own, and checks the answers.
func together(t *testing.T, s *stub, length int) {
	m := s.pool(t, Options{MaxBatch: 8, BatchSizes: []int{8}}).current.Load()
	computeLimit := newComputeLimit(defaultInstances)
	var instances [defaultInstances]func()
	for i := range instances {
		var b batch
		var inputs []tensor.Map
		for n := range 7 { // The last row is filler.
			inputs = append(inputs, rows(1, length, int32(8*i+n)))
			r, err := m.newRequest(inputs[n], true)
			require.NoError(t, err)
			b = append(b, r)
		}
		x := m.newInstance(0)
		x.computeLimit = computeLimit
		instances[i] = func() {
			x.answer(b, nil)
			for n, r := range b {
				assert.NoError(t, <-r.done)
				assert.True(t, same(expected(inputs[n], 2), tensor.Map{"y": r.outputs[0], "sum": r.outputs[1]}))
			}
		}
	}
	s.delay, s.together = 500*time.Millisecond, 0
	var wg sync.WaitGroup
	for _, run := range instances {
		wg.Go(run)
	}
	wg.Wait()
}

func TestLargeBatchesAreSentInPiecesAndLimited(t *testing.T) {
	s := &stub{}
	together(t, s, largeBatch/8/4)
	assert.GreaterOrEqual(t, s.pieces, 2*defaultInstances)
	assert.LessOrEqual(t, s.together, defaultInstances-1)
}

func TestSmallBatchesAllRunAtOnce(t *testing.T) {
	s := &stub{}
	together(t, s, 3)
	assert.Zero(t, s.pieces)
	assert.Equal(t, defaultInstances, s.together)
}

func TestUploaderSendsOnlyRowsThatAreCopied(t *testing.T) {
	s := &stub{}
	x := s.pool(t, Options{MaxBatch: 4}).current.Load().newInstance(0)
	x.setShapes([]tensor.Shape{{1, uploadPiece / 4}}, 0, 4)
	x.starts = []int{0, 1, 3, 4}
	c, err := x.prepare(t.Context())
	require.NoError(t, err)
	defer c.Release()
	up := x.newUploader(c, 3)
	for _, step := range []struct{ request, rowsSent int }{{1, 0}, {0, 3}, {2, 4}} {
		up.add(step.request)
		assert.Len(t, c.(*stubCall).sent, step.rowsSent*uploadPiece)
	}
}
