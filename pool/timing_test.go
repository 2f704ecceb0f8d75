package pool

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/puretrt/puretrt/tensor"
)

func TestRunTimed(t *testing.T) {
	bubble(t, &stub{}, Options{MaxBatch: 4, Instances: 1}, func(t *testing.T, p *Pool, send func(tensor.Map)) {
		send(rows(1, 3, 0)) // While it runs, the next two make a batch.
		got := make([]Timing, 2)
		for i := range got {
			go func() {
				var err error
				got[i], err = p.RunTimed(t.Context(), rows(1+i, 3, 10), tensor.Map{})
				assert.NoError(t, err)
			}()
			time.Sleep(ms)
		}
		time.Sleep(time.Second)
		synctest.Wait()
		assert.Equal(t, []Timing{{Queue: 10 * ms, Compute: 10 * ms, BatchRows: 3, First: true}, {Queue: 9 * ms, Compute: 10 * ms, BatchRows: 3}}, got)
	})
}
