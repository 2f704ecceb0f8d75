package server

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/pool"
)

// Collector returns the server's metrics, for a registry of the caller's. [Server.Handler] serves them too.
func (s *Server) Collector() prometheus.Collector { return s.metrics }

// metrics is the server's Prometheus collector. Its own counters and histograms are labelled by
// model and not by version, so that a new version does not start new series.
type metrics struct {
	server                                         *Server
	requests, loadFailures                         *prometheus.CounterVec
	requestTime, queueTime, computeTime, batchSize *prometheus.HistogramVec
	ready, queued, memory, inFlight, live          *prometheus.Desc
	building, buildFailed, fallbackBatches         *prometheus.Desc
	unknown                                        modelMetrics
	uuids                                          func() map[cuda.Device]string
}

// modelMetrics are one model's series, looked up once so that requests need not.
type modelMetrics struct {
	requests                                       *prometheus.CounterVec
	succeeded, loadFailures                        prometheus.Counter
	requestTime, queueTime, computeTime, batchSize prometheus.Observer
}

func newMetrics(s *Server) *metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets []float64) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{"model"})
	}
	gauge := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, labels, nil)
	}
	seconds := prometheus.ExponentialBuckets(50e-6, 2, 20)
	m := &metrics{
		server:       s,
		uuids:        sync.OnceValue(gpuUUIDs),
		requests:     counter("puretrt_requests_total", "Inference requests, by how they ended.", "model", "outcome"),
		loadFailures: counter("puretrt_load_failures_total", "Attempts to load a model that failed.", "model"),
		requestTime:  histogram("puretrt_request_seconds", "Time from a successful request's arrival to its result.", seconds),
		queueTime:    histogram("puretrt_queue_seconds", "Time that a request waited for its batch to start.", seconds),
		computeTime:  histogram("puretrt_compute_seconds", "Time that a batch ran, copies included.", seconds),
		batchSize:    histogram("puretrt_batch_size", "Rows in a batch, without filler.", prometheus.ExponentialBuckets(1, 2, 11)),
		ready:        gauge("puretrt_model_ready", "1 for each version that is loaded.", "model", "version"),
		queued:       gauge("puretrt_queued_requests", "Requests that are waiting.", "model", "version"),
		memory:       gauge("puretrt_gpu_memory_bytes", "GPU memory that TensorRT holds through the allocator.", "model", "version"),
		inFlight:     gauge("puretrt_bytes_in_flight", "Memory that requests hold of the server's budget."),
		live:         gauge("puretrt_live", "0 after a fatal CUDA error, and otherwise 1."),

		building:        gauge("puretrt_engines_building", "1 while an engine is built in the background.", "model", "version"),
		buildFailed:     gauge("puretrt_engines_failed", "1 once a build in the background has failed, so the fallback serves in its place.", "model", "version"),
		fallbackBatches: gauge("puretrt_fallback_batches_total", "Batches that the fallback answered in the engines' place.", "model", "version"),
	}
	m.unknown = modelMetrics{requests: m.requests.MustCurryWith(prometheus.Labels{"model": ""})}
	return m
}

func (m *metrics) of(name string) modelMetrics {
	label := prometheus.Labels{"model": name}
	return modelMetrics{
		requests: m.requests.MustCurryWith(label), succeeded: m.requests.WithLabelValues(name, succeeded.label), loadFailures: m.loadFailures.With(label),
		requestTime: m.requestTime.With(label), queueTime: m.queueTime.With(label), computeTime: m.computeTime.With(label), batchSize: m.batchSize.With(label),
	}
}

func (m *modelMetrics) observeBatch(b pool.Batch) {
	if b.Err != nil {
		return
	}
	m.batchSize.Observe(float64(b.Rows))
	m.computeTime.Observe(b.ComputeTime.Seconds())
	for _, wait := range b.QueueTimes {
		m.queueTime.Observe(wait.Seconds())
	}
}

// Describe sends nothing, which makes the collector an unchecked one: the labels of Triton's metrics differ between models.
func (m *metrics) Describe(chan<- *prometheus.Desc) {}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	for _, c := range []prometheus.Collector{m.requests, m.loadFailures, m.requestTime, m.queueTime, m.computeTime, m.batchSize} {
		c.Collect(out)
	}
	live := 1.0
	if m.server.Err() != nil {
		live = 0
	}
	out <- prometheus.MustNewConstMetric(m.live, prometheus.GaugeValue, live)
	out <- prometheus.MustNewConstMetric(m.inFlight, prometheus.GaugeValue, float64(m.server.budget.inUse()))
	for _, v := range m.server.versions() {
		gauge := func(d *prometheus.Desc, value int64) {
			out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), v.model.name, v.number)
		}
		stats := v.poolStats()
		gauge(m.building, oneIf(stats.Building))
		gauge(m.buildFailed, oneIf(stats.BuildFailure != ""))
		out <- prometheus.MustNewConstMetric(m.fallbackBatches, prometheus.CounterValue, float64(stats.FallbackBatches), v.model.name, v.number)

		v.collectTriton(out, stats.Queued)
		gauge(m.ready, 1)
		gauge(m.queued, int64(stats.Queued))
		if v.allocator == nil {
			gauge(m.memory, 0)
		} else if snapshot, err := v.allocator.Snapshot(); err == nil {
			gauge(m.memory, snapshot.BudgetUsed) // Unlike LiveBytes, it covers the shares of the other GPUs.
		}
	}
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
