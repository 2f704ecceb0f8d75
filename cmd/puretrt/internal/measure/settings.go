package measure

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// Setting is something that the figures depend on.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// ListTensors names tensors with their types and shapes.
func ListTensors(infos []tensor.Info) string {
	var list []string
	for _, in := range infos {
		list = append(list, fmt.Sprintf("%q %s%v", in.Name, in.DataType, in.Shape))
	}
	return cmp.Or(strings.Join(list, ", "), "none")
}

// Hardware describes a GPU and its driver, or returns nothing if there is none.
func Hardware(device cuda.Device) (settings []Setting) {
	if p, err := device.Properties(); err == nil {
		settings = append(settings, Setting{"GPU", fmt.Sprintf("%s (device %d, compute capability %d.%d, %d multiprocessors, %d MiB)",
			p.Name, device, p.Major, p.Minor, p.Multiprocessors, p.Memory>>20)})
	}
	if c, err := cuda.Installed(); err == nil {
		settings = append(settings, Setting{"CUDA", fmt.Sprintf("runtime %s, driver for %s", c.Version, c.Driver)})
	}
	return settings
}

func (b *bench) set(name, format string, args ...any) {
	b.Settings = append(b.Settings, Setting{name, fmt.Sprintf(format, args...)})
}

// describe fills in the report's settings.
func (b *bench) describe() {
	r := b.session.Report()
	b.set("model", "%s (%s)", b.Model, r.Kind)
	if r.Line != "" {
		b.set("TensorRT", "%s (line %s), %s", r.Version, r.Line, r.Library)
	}
	if r.GPU != "" {
		b.Settings = append(b.Settings, Hardware(b.Session.Device)...)
	}
	b.set("host", "%s, %d CPUs, GOMAXPROCS %d, %s", runtime.GOOS+"/"+runtime.GOARCH, runtime.NumCPU(), runtime.GOMAXPROCS(0), runtime.Version())
	for i, part := range r.Partitions {
		name := "engine"
		if len(r.Partitions) > 1 || part.Backend != session.BackendTensorRT {
			name = fmt.Sprint("partition ", i)
		}
		b.describePartition(name, part)
	}
	b.Settings = append(b.Settings, b.sources...)
	options := b.Session
	options.Logger, options.Progress = nil, nil
	b.set("options", "%s", options)
	for _, key := range session.Keys() {
		for _, variable := range key.Variables {
			if value := os.Getenv(variable); value != "" {
				b.set(variable, "%s", value)
			}
		}
	}
	b.set("timed call", "Session.RunInto, from Go memory to Go memory, copies included")
	b.set("CUDA graphs", "%s", map[trt.GraphMode]string{trt.GraphsAuto: "where possible", trt.GraphsOff: "off", trt.GraphsRequired: "required"}[b.Session.Graphs])
	b.set("waiting", "%s", map[bool]string{false: "spinning", true: "sleeping"}[b.Session.Sleep])
	b.set("runs in flight", "at most %d; %d lanes were used", b.Session.Concurrency, r.Lanes)
	b.set("each measurement", "%v of warm-up, then at least %v and %d runs for each caller; a quarter of that time for the split and the layers",
		b.Limits.WarmUp, b.Limits.Duration, b.Limits.Iterations)
	if most := slices.Max(b.Callers); !b.Session.Sleep && r.GPU != "" && min(most, b.Session.Concurrency) > runtime.NumCPU() {
		b.note("More callers spin than there are CPUs, which lengthens the slowest runs: try --set sleep=1.")
	}
	b.Notes = append(b.Notes, r.Notes...)
}

func (b *bench) describePartition(name string, part session.Partition) {
	s := part.Settings
	switch {
	case part.Provider == "cuda":
		b.set(name, "%d nodes on ONNX Runtime, on the GPU", len(part.Nodes))
	case part.Backend != session.BackendTensorRT:
		b.set(name, "%d nodes on ONNX Runtime, on the CPU", len(part.Nodes))
	case s == nil:
		b.set(name, "built beforehand, with settings that a plan does not record")
	default:
		list := []string{"flags " + cmp.Or(strings.Join(s.Flags, " "), "none")}
		if s.StronglyTyped {
			list = append(list, "strongly typed")
		}
		if w := part.Rewrite; w != nil {
			list = append(list, fmt.Sprintf("rewritten to %s with %d nodes in INT8", w.Precision, w.Quantized))
		}
		if s.OptimizationLevel != nil {
			list = append(list, fmt.Sprint("optimization level ", *s.OptimizationLevel))
		}
		list = append(list, fmt.Sprintf("workspace %d MiB", s.Workspace>>20), "tactic sources "+cmp.Or(strings.Join(s.TacticSources, " "), "none"))
		b.set(name, "%s", strings.Join(list, ", "))
	}
	for k, profile := range part.Profiles {
		for _, input := range slices.Sorted(maps.Keys(profile)) {
			r := profile[input]
			b.set(fmt.Sprintf("%s profile %d", name, k), "%q from %v to %v, tuned for %v", input, r.Min, r.Max, r.Opt)
		}
	}
	if part.Uncaptured != "" {
		b.set(name+" graphs", "none of ours: %s", part.Uncaptured)
	}
	if part.FallbackRuns > 0 {
		b.note(fmt.Sprintf("%d runs of the %s went to the fallback.", part.FallbackRuns, name))
	}
}
