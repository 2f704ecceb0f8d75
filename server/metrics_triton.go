package server

import (
	"strings"

	"github.com/puretrt/puretrt/cuda"
)

// collectTriton sends a version's nv_inference metrics. As in Triton, each counter has a series for each GPU
// of the model and one without gpu_uuid, which counts what no GPU ran. Rules that average series depend on that.
func (v *version) collectTriton(s series, queued int) {
	for key, value := range v.config.GetMetricTags() {
		s = s.with("_"+strings.TrimLeft(key, "_"), value) // Prometheus reserves names that start with two underscores.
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
		s := s
		if uuid != "" {
			s = s.with("gpu_uuid", uuid)
		}
		s.counter("nv_inference_request_success", "Requests that succeeded.", t.requests)
		s.counter("nv_inference_count", "Rows of the requests that succeeded.", t.rows)
		s.counter("nv_inference_exec_count", "Batches that succeeded.", t.executions)
		s.counter("nv_inference_request_duration_us", "Microseconds from requests' reaching the model to their results.", t.total.Microseconds())
		s.counter("nv_inference_queue_duration_us", "Microseconds that requests waited for their batch to start.", t.queue.Microseconds())
		s.counter("nv_inference_compute_input_duration_us", "Microseconds that requests waited for their batch's inputs to be copied.", t.input.Microseconds())
		s.counter("nv_inference_compute_infer_duration_us", "Microseconds that requests waited for their batch to run.", t.compute.Microseconds())
		s.counter("nv_inference_compute_output_duration_us", "Microseconds that requests waited for their outputs to be copied.", t.output.Microseconds())
	}
	for _, reason := range failureReasons {
		s.with("reason", reason).counter("nv_inference_request_failure", "Requests that failed.", failures[reason])
	}
	s.gauge("nv_inference_pending_request_count", "Requests that are waiting.", int64(queued))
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
