package session

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/abi"
)

// Where says in one line what runs the model, such as "TensorRT 10.16.1, on NVIDIA L4".
func (r Report) Where() string {
	engines, onFallback, nodes := 0, 0, 0
	for _, p := range r.Partitions {
		nodes += len(p.Nodes)
		if p.Backend == BackendFallback || p.FallbackRuns > 0 {
			onFallback += len(p.Nodes)
		}
		if p.Backend == BackendTensorRT && (p.FallbackRuns == 0 || p.Runs > 0) {
			engines++
		}
	}
	if engines == 0 {
		return r.fallbackPlace()
	}
	product := "TensorRT"
	if r.Line == abi.LineRTX {
		product = "TensorRT for RTX"
	}
	where := fmt.Sprintf("%s %s, on %s", product, r.Version, cmp.Or(r.GPU, "no GPU"))
	if onFallback > 0 {
		where += fmt.Sprintf(", and for %d of %d nodes %s", onFallback, nodes, r.fallbackPlace())
	}
	return where
}

func (r Report) fallbackPlace() string {
	if r.FallbackGPU {
		return "ONNX Runtime, on " + cmp.Or(r.GPU, "the GPU")
	}
	return "ONNX Runtime, on the CPU"
}

// String gives a few lines for the session and for each partition.
func (r Report) String() string {
	where := r.fallbackPlace()
	if r.Line != "" {
		where = fmt.Sprintf("TensorRT %s (line %s), on %s", r.Version, r.Line, cmp.Or(r.GPU, "no GPU"))
	}
	lines := []string{fmt.Sprintf("%s (%s): %s", cmp.Or(r.Path, "model"), r.Kind, where)}
	for i, p := range r.Partitions {
		lines = append(lines, fmt.Sprintf("partition %d: %s", i, strings.ReplaceAll(p.String(), "\n", "\n  ")))
	}
	if len(r.Lowered) > 0 {
		var counts []string
		for _, name := range slices.Sorted(maps.Keys(r.Lowered)) {
			counts = append(counts, fmt.Sprintf("%s (%d)", name, r.Lowered[name]))
		}
		lines = append(lines, "lowered: "+strings.Join(counts, ", "))
	}
	if r.Building {
		lines = append(lines, "an engine is being built in the background")
	}
	if r.ScratchBytes > 0 {
		lines = append(lines, fmt.Sprintf("scratch memory: %d bytes in %d lanes", r.ScratchBytes, r.Lanes))
	}
	for _, note := range r.Notes {
		lines = append(lines, "note: "+note)
	}
	return strings.Join(lines, "\n")
}

// String gives the backend on one line, and then what there is to say.
func (p Partition) String() string {
	lines := []string{string(p.Backend)}
	add := func(when bool, format string, args ...any) {
		if when {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
	}
	if len(p.Nodes) > 0 {
		lines[0] += fmt.Sprintf(", %d nodes", len(p.Nodes))
	}
	if p.Provider == "cuda" {
		lines[0] += ", on the GPU"
	}
	const shown = 5
	add(len(p.CPUNodes) > 0, "the CUDA provider leaves %d nodes to the CPU, such as %s", len(p.CPUNodes), strings.Join(p.CPUNodes[:min(shown, len(p.CPUNodes))], ", "))
	// Nodes in a row with one reason get one line.
	for rest := p.Nodes; len(rest) > 0; {
		n, count := rest[0], 1
		for count < len(rest) && rest[count].Reason == n.Reason {
			count++
		}
		add(n.Reason != "" && count == 1, "%q (%s): %s", n.Name, n.Op, n.Reason)
		add(n.Reason != "" && count > 1, "%q (%s) and %d more: %s", n.Name, n.Op, count-1, n.Reason)
		rest = rest[count:]
	}
	add(p.Builds+p.CacheHits+p.Refits > 0, "%d builds in %.1f s, %d cache hits, %d refits", p.Builds, p.BuildSeconds, p.CacheHits, p.Refits)
	add(len(p.CacheMisses) > 0, "cache misses: %s", strings.Join(p.CacheMisses, "; "))
	add(p.Widens && p.Profiles == nil, "the build waits for the first run's shapes")
	add(len(p.Widenings) > 0, "widened for %s", strings.Join(p.Widenings, "; "))
	if s := p.Settings; s != nil {
		add(len(s.Flags) > 0, "flags: %s", strings.Join(s.Flags, ", "))
	}
	if w := p.Rewrite; w != nil {
		add(true, "rewritten: %d nodes in %s, %d kept in fp32, %d quantized, %d operands without a range", w.Converted, w.Precision, w.Kept, w.Quantized, w.Unlisted)
	}
	for k, profile := range p.Profiles {
		for _, name := range slices.Sorted(maps.Keys(profile)) {
			r := profile[name]
			add(true, "profile %d: %q from %v to %v, tuned for %v", k, name, r.Min, r.Max, r.Opt)
		}
	}
	add(p.Runs > 0, "%d runs, %d of them replays of %d graphs", p.Runs, p.Replays, p.Captures)
	add(p.Uncaptured != "", "no graph of ours: %s", p.Uncaptured)
	add(p.FallbackRuns > 0, "%d runs on the fallback", p.FallbackRuns)
	add(p.InterimRuns > 0, "%d runs on the fallback while there was no engine for them", p.InterimRuns)
	return strings.Join(lines, "\n")
}
