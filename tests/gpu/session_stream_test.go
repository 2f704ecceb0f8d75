package gpu_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

// CUDA can lose a wait for an event while another thread launches a graph on the stream. The fakes report that meeting.
func TestGraphsOnASharedStreamLoseNoWait(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		shared, other := harness.Open(cudaGPU.NewStream())(t), harness.Open(cudaGPU.NewStream())(t)
		o := sessionCold(t, g)
		o.Stream = harness.Open(cudaGPU.WrapStream(shared.Handle()))(t)
		s := sessionOf(t, sessionScale(2).Bytes(), o)
		doubledBy(t, s, 2, 0)
		scratch, seen := harness.Open(cudaGPU.Allocate(4))(t), harness.Open(cudaGPU.AllocatePinned(1))(t)
		graph := harness.Open(shared.Capture(func() error { return shared.Fill(scratch, 1) }))(t)
		x := harness.Open(cudaGPU.NewTensor(tensor.TypeUint8, 1))(t)

		var wg sync.WaitGroup
		var done atomic.Bool
		wg.Go(func() {
			for i := 0; !done.Load(); i++ {
				assert.Equal(t, session.BackendTensorRT, doubledBy(t, s, 2, i%100))
				assert.NoError(t, shared.Launch(graph))
			}
		})
		for i := range 1000 {
			err := errors.Join(
				x.Write(other, func(m *cuda.Memory) error { return other.Fill(m, byte(i)) }),
				x.Read(shared, func(m *cuda.Memory) error { return shared.Copy(seen, m, 1) }),
				shared.Synchronize())
			if !assert.NoError(t, err) || !assert.Equal(t, byte(i), seen.Host()[0]) {
				break
			}
		}
		done.Store(true)
		wg.Wait()
	})
}
