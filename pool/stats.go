package pool

import (
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/session"
)

// Stats is a snapshot of a pool. The counts run from Open, through swaps, and leave out warm-up.
type Stats struct {
	// Each request that has returned is in one of these four.
	Succeeded int64 `json:"succeeded"`
	Failed    int64 `json:"failed"`
	Canceled  int64 `json:"canceled"` // its context ended
	Rejected  int64 `json:"rejected"` // with ErrOverloaded

	// Queued is how many requests wait now, and Running how many batches are in flight.
	Queued  int `json:"queued"`
	Running int `json:"running"`

	// Batches counts the runs of the model that succeeded. The next five fields are sums over them.
	Batches     int64         `json:"batches"`
	Rows        int64         `json:"rows"`
	FillerRows  int64         `json:"filler_rows"`
	QueueTime   time.Duration `json:"queue_time"` // of every request
	ComputeTime time.Duration `json:"compute_time"`
	BatchSizes  map[int]int64 `json:"batch_sizes"` // how many batches had each number of rows, filler aside
	// FallbackBatches counts those of the batches whose [Batch.Backend] was the fallback.
	FallbackBatches int64 `json:"fallback_batches"`

	// Building and BuildFailure are as in [session.Report], for the present model on any GPU.
	Building     bool   `json:"building,omitempty"`
	BuildFailure string `json:"build_failure,omitempty"`

	Swaps int64 `json:"swaps"`
	// MaxBatch is the most rows in a batch of the present model. It is 1 if requests run by themselves.
	MaxBatch int `json:"max_batch"`
	// Unbatched says why requests run by themselves although Options.MaxBatch is above 1.
	Unbatched string `json:"unbatched,omitempty"`
}

// Batch describes one run of the model, for [Options.OnBatch].
type Batch struct {
	Device cuda.Device
	// Backend is what answered, as [session.Trace] tells it.
	Backend session.Backend
	// Rows is how many rows the requests had, and FillerRows how many were added. An unbatched request counts as one row.
	Rows, FillerRows int
	// Length is the length that the requests were padded to, or 0 without buckets.
	Length int
	// QueueTimes has, for each request, how long it waited. The slice is valid during the call.
	QueueTimes []time.Duration
	// ComputeTime runs from the start of copying the inputs until the outputs are in host memory.
	ComputeTime time.Duration
	// Err is why the run failed. Its requests are then run again in smaller batches, to find the one at fault.
	Err error
}

// counters holds the pool's statistics and its fatal error, which carry over from one model to the next.
type counters struct {
	succeeded, failed, canceled, rejected, swaps atomic.Int64
	fatal                                        atomic.Pointer[error]

	mu      sync.Mutex
	batches Stats
}

func (t *counters) err() error {
	if err := t.fatal.Load(); err != nil {
		return *err
	}
	return nil
}

// recordFatal keeps err if it is the first fatal one.
func (t *counters) recordFatal(err error) {
	if errors.Is(err, cuda.ErrFatal) {
		t.fatal.CompareAndSwap(nil, new(err))
	}
}

func (t *counters) add(b Batch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &t.batches
	s.Batches++
	if b.Backend == session.BackendFallback {
		s.FallbackBatches++
	}
	s.Rows += int64(b.Rows)
	s.FillerRows += int64(b.FillerRows)
	s.ComputeTime += b.ComputeTime
	for _, d := range b.QueueTimes {
		s.QueueTime += d
	}
	if s.BatchSizes == nil {
		s.BatchSizes = map[int]int64{}
	}
	s.BatchSizes[b.Rows]++
}

func (t *counters) snapshot() Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.batches
	s.BatchSizes = maps.Clone(s.BatchSizes)
	s.Succeeded, s.Failed, s.Canceled, s.Rejected = t.succeeded.Load(), t.failed.Load(), t.canceled.Load(), t.rejected.Load()
	s.Swaps = t.swaps.Load()
	return s
}
