package server

import (
	"maps"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/puretrt/puretrt/cuda"
)

// tritonCounters are Triton's counters of the requests that succeeded.
var tritonCounters = []struct {
	name, help string
	value      func(totals) float64
}{
	{"nv_inference_request_success", "Requests that succeeded.", func(t totals) float64 { return float64(t.requests) }},
	{"nv_inference_count", "Rows of the requests that succeeded.", func(t totals) float64 { return float64(t.rows) }},
	{"nv_inference_exec_count", "Batches that succeeded.", func(t totals) float64 { return float64(t.executions) }},
	{"nv_inference_request_duration_us", "Microseconds from requests' reaching the model to their results.", func(t totals) float64 { return inMicroseconds(t.total) }},
	{"nv_inference_queue_duration_us", "Microseconds that requests waited for their batch to start.", func(t totals) float64 { return inMicroseconds(t.queue) }},
	{"nv_inference_compute_input_duration_us", "Microseconds that requests waited for their batch's inputs to be copied.", func(t totals) float64 { return inMicroseconds(t.input) }},
	{"nv_inference_compute_infer_duration_us", "Microseconds that requests waited for their batch to run.", func(t totals) float64 { return inMicroseconds(t.compute) }},
	{"nv_inference_compute_output_duration_us", "Microseconds that requests waited for their outputs to be copied.", func(t totals) float64 { return inMicroseconds(t.output) }},
}

func inMicroseconds(d time.Duration) float64 { return float64(d.Microseconds()) }

// collectTriton sends a version's nv_inference metrics. As in Triton, each counter has a series for each GPU
// of the model and one without gpu_uuid, which counts what no GPU ran. Rules that average series depend on that.
func (v *version) collectTriton(out chan<- prometheus.Metric, queued int) {
	labels := prometheus.Labels{"model": v.model.name, "version": v.number}
	for key, value := range v.config.GetMetricTags() {
		labels["_"+strings.TrimLeft(key, "_")] = value // Prometheus reserves names that start with two underscores.
	}
	send := func(name, help string, kind prometheus.ValueType, value float64, extraLabel, extraValue string) {
		all := maps.Clone(labels)
		if extraValue != "" {
			all[extraLabel] = extraValue
		}
		desc := prometheus.NewDesc(name, help, nil, all)
		metric, err := prometheus.NewConstMetric(desc, kind, value)
		if err != nil { // A program may have made the rules for a label's name stricter than a tag meets.
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}

	devices, failures := v.stats.snapshot()
	byUUID := map[string]totals{"": {}}
	for _, device := range v.devices {
		byUUID[v.uuid(device)] = totals{}
	}
	for device, t := range devices {
		uuid := v.uuid(device)
		byUUID[uuid] = byUUID[uuid].plus(t)
	}
	for uuid, t := range byUUID {
		for _, c := range tritonCounters {
			send(c.name, c.help, prometheus.CounterValue, c.value(t), "gpu_uuid", uuid)
		}
	}
	for _, reason := range failureReasons {
		send("nv_inference_request_failure", "Requests that failed.", prometheus.CounterValue, float64(failures[reason]), "reason", reason)
	}
	send("nv_inference_pending_request_count", "Requests that are waiting.", prometheus.GaugeValue, float64(queued), "", "")
}

// uuid returns the label gpu_uuid for one of the version's devices. It is empty if the version does not run on a GPU.
func (v *version) uuid(device cuda.Device) string {
	if !v.onGPU {
		return ""
	}
	return v.model.server.metrics.uuids()[device]
}

// gpuUUIDs returns the UUIDs of the GPUs. One that cannot be asked is left out, and its series have no gpu_uuid.
func gpuUUIDs() map[cuda.Device]string {
	uuids := map[cuda.Device]string{}
	devices, _ := cuda.Devices()
	for _, device := range devices {
		if p, err := device.Properties(); err == nil {
			uuids[device] = p.UUID
		}
	}
	return uuids
}
