package server

import (
	"maps"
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
	all := series{out: out}
	all.gauge("puretrt_live", "0 after a fatal CUDA error, and otherwise 1.", oneIf(m.server.Err() == nil))
	all.gauge("puretrt_bytes_in_flight", "Memory that requests hold of the server's budget.", m.server.budget.inUse())
	for _, v := range m.server.versions() {
		s, stats := all.with("model", v.model.name).with("version", v.number), v.poolStats()
		s.gauge("puretrt_model_ready", "1 for each version that is loaded.", 1)
		s.gauge("puretrt_queued_requests", "Requests that are waiting.", int64(stats.Queued))
		s.gauge("puretrt_engines_building", "1 while an engine is built in the background.", oneIf(stats.Building))
		s.gauge("puretrt_engines_failed", "1 once a build in the background has failed, so the fallback serves in its place.", oneIf(stats.BuildFailure != ""))
		s.counter("puretrt_fallback_batches_total", "Batches that the fallback answered in the engines' place.", stats.FallbackBatches)
		// On the CPU there is no allocator, and the figure is 0. Unlike LiveBytes, BudgetUsed covers the shares of the other GPUs.
		if memory, err := v.allocator.Snapshot(); err == nil || v.allocator == nil {
			s.gauge("puretrt_gpu_memory_bytes", "GPU memory that TensorRT holds through the allocator.", memory.BudgetUsed)
		}
		v.collectTriton(s, stats.Queued)
	}
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// series sends the metrics that are read when they are collected, under one set of labels.
type series struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (s series) with(label, value string) series {
	labels := prometheus.Labels{}
	maps.Copy(labels, s.labels)
	labels[label] = value
	return series{s.out, labels}
}

func (s series) gauge(name, help string, value int64) {
	s.send(name, help, prometheus.GaugeValue, value)
}

func (s series) counter(name, help string, value int64) {
	s.send(name, help, prometheus.CounterValue, value)
}

func (s series) send(name, help string, kind prometheus.ValueType, value int64) {
	desc := prometheus.NewDesc(name, help, nil, s.labels)
	metric, err := prometheus.NewConstMetric(desc, kind, float64(value))
	if err != nil { // A program may have made the rules for a label's name stricter than a tag meets.
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}
