package server

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/server/inference"
	"github.com/puretrt/puretrt/tensor"
)

// statistics counts the requests of one version as Triton does, for the statistics extension and the nv_inference metrics.
type statistics struct {
	mu       sync.Mutex
	devices  map[cuda.Device]totals
	batches  map[int]totals   // by rows; they count batches where the others count requests
	failures map[string]int64 // by Triton's reason
	failTime time.Duration
	last     time.Time
}

// totals are sums over requests that succeeded. Each request adds the whole compute time of its batch.
type totals struct {
	requests, rows, executions           int64
	total, queue, input, compute, output time.Duration
}

func (t totals) plus(u totals) totals {
	return totals{
		t.requests + u.requests, t.rows + u.rows, t.executions + u.executions,
		t.total + u.total, t.queue + u.queue, t.input + u.input, t.compute + u.compute, t.output + u.output,
	}
}

// rows returns how many inferences Triton counts for a request with these inputs.
func (spec *modelSpec) rows(inputs tensor.Map) int {
	if spec.maxBatchSize > 0 && len(spec.inputs) > 0 {
		if shape := inputs[spec.inputs[0].Name].Shape(); len(shape) > 0 {
			return int(shape[0])
		}
	}
	return 1
}

// record counts a request that reached the model at began, and has just ended.
func (s *statistics) record(rows int, began time.Time, t pool.Timing, err error) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.devices == nil {
		s.devices, s.batches, s.failures = map[cuda.Device]totals{}, map[int]totals{}, map[string]int64{}
	}
	if err != nil {
		s.failures[failureReason(err)]++
		s.failTime += now.Sub(began)
		return
	}
	one := totals{requests: 1, rows: int64(rows), total: now.Sub(began), queue: t.Queue, input: t.Input, compute: t.Compute, output: t.Output}
	if t.First {
		size := cmp.Or(t.BatchRows, rows)
		one.executions = 1
		s.batches[size] = s.batches[size].plus(one)
	}
	s.devices[t.Device], s.last = s.devices[t.Device].plus(one), now
}

func (s *statistics) snapshot() (devices map[cuda.Device]totals, failures map[string]int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.devices), maps.Clone(s.failures)
}

// failureReasons are the values of the label "reason" of nv_inference_request_failure.
var failureReasons = []string{"REJECTED", "CANCELED", "BACKEND", "OTHER"}

func failureReason(err error) string {
	switch outcomeOf(err) {
	case overloaded, timedOut:
		return "REJECTED"
	case canceled:
		return "CANCELED"
	case failed, unavailable:
		return "BACKEND"
	}
	return "OTHER"
}

// statistics answers a request of the statistics extension. An empty name or number means all that are loaded.
func (s *Server) statistics(name, number string) (*inference.ModelStatisticsResponse, error) {
	if name != "" {
		if _, err := s.find(name, number); err != nil {
			return nil, err
		}
	}
	response := new(inference.ModelStatisticsResponse)
	for _, v := range s.versions() {
		if name == "" || name == v.model.name && (number == "" || number == v.number) {
			response.ModelStats = append(response.ModelStats, v.stats.message(v.model.name, v.number))
		}
	}
	return response, nil
}

func (s *statistics) message(name, number string) *inference.ModelStatistics {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all totals
	for _, t := range s.devices {
		all = all.plus(t)
	}
	var failures int64
	for _, n := range s.failures {
		failures += n
	}
	sum := func(count int64, d time.Duration) *inference.StatisticDuration {
		return &inference.StatisticDuration{Count: uint64(count), Ns: uint64(d)}
	}
	n := all.requests
	m := &inference.ModelStatistics{
		Name: name, Version: number, LastInference: uint64(max(s.last.UnixMilli(), 0)), InferenceCount: uint64(all.rows), ExecutionCount: uint64(all.executions),
		InferenceStats: &inference.InferStatistics{
			Success: sum(n, all.total), Fail: sum(failures, s.failTime), Queue: sum(n, all.queue),
			ComputeInput: sum(n, all.input), ComputeInfer: sum(n, all.compute), ComputeOutput: sum(n, all.output),
			CacheHit: sum(0, 0), CacheMiss: sum(0, 0), // There is no response cache, but clients expect the fields.
		},
	}
	for _, size := range slices.Sorted(maps.Keys(s.batches)) {
		b := s.batches[size]
		m.BatchStats = append(m.BatchStats, &inference.InferBatchStatistics{
			BatchSize: uint64(size), ComputeInput: sum(b.executions, b.input), ComputeInfer: sum(b.executions, b.compute), ComputeOutput: sum(b.executions, b.output),
		})
	}
	return m
}
