package trtexec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/puretrt/puretrt/cmd/puretrt/internal/measure"
	"github.com/puretrt/puretrt/internal/compile/profile/shapespec"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// averagesShown is how many lines of averages are printed from each end of a long trace.
const averagesShown = 200

func (j *job) printInference(o measure.TimerOptions) {
	state := map[bool]string{true: "Enabled", false: "Disabled"}
	j.console.info("=== Inference Options ===\nIterations: %d\nDuration: %v (+ %v warm up)\nIdle time: %v\nInference Streams: %d\nOptimization Profile Index: %d",
		j.limits.Iterations, j.limits.Duration, j.limits.WarmUp, j.idle, o.Streams, j.useProfile)
	j.console.info("ExposeDMA: %s\nData transfers: %s\nSpin-wait: %s\nMultithreading: %s\nCUDA Graph: %s",
		state[!o.Overlap], state[o.Transfers], state[o.Spin], state[o.Threads], state[o.Graph])
}

func (j *job) printTrace(trace measure.Trace, o measure.TimerOptions) {
	c, runs, wall := j.console, len(trace.Samples), max(trace.Wall, 1).Seconds()
	c.info("Warmup completed %d queries over %.6g ms", trace.WarmUps, measure.Ms(j.limits.WarmUp))
	c.info("Timing trace has %d queries over %.6g s", runs, wall)
	c.info("\n=== Trace details ===\nTrace averages of %d runs:", j.averaged)
	lines := runs / j.averaged
	for i := 0; i < lines; i++ {
		if i == averagesShown && lines > 2*averagesShown {
			c.info("... Omitting %d lines", lines-2*averagesShown)
			i = lines - averagesShown
		}
		p := measure.Trace{Samples: trace.Samples[i*j.averaged:][:j.averaged]}.Phases()
		c.info("Average on %d runs - GPU latency: %.6g ms - Host latency: %.6g ms (enqueue %.6g ms)", j.averaged, p.Compute.Mean(), p.Latency.Mean(), p.Enqueue.Mean())
	}
	p := trace.Phases()
	c.info("\n=== Performance summary ===\nThroughput: %.6g qps", float64(runs)/wall)
	j.printTimes("Latency", p.Latency)
	j.printTimes("Enqueue Time", p.Enqueue)
	j.printTimes("H2D Latency", p.Upload)
	j.printTimes("GPU Compute Time", p.Compute)
	j.printTimes("D2H Latency", p.Download)
	c.info("Total Host Walltime: %.6g s\nTotal GPU Compute Time: %.6g s", wall, p.Compute.Sum()/1000)

	compute := p.Compute.Median()
	if p.Enqueue.Median() > 0.8*compute && !o.Graph {
		c.warn("* Enqueuing takes about as long as computing, so the CPU may be the limit. A CUDA graph (--useCudaGraph) shortens it.")
	}
	if o.Transfers && max(p.Upload.Median(), p.Download.Median()) >= compute {
		c.warn("* A copy takes longer than computing, so the bus may be the limit. --noDataTransfers leaves the copies out.")
	}
	if v := p.Compute.Variation(); v > 2.5 {
		c.warn("* The compute time varies by %.3g%% of its mean. Fixed GPU clocks and spin-waiting steady it.", v)
	}
	if o.Streams > 1 {
		c.warn("* Streams slow one another's runs down, so go by the throughput and not by the latencies.")
	}
}

func (j *job) printTimes(name string, t measure.Times) {
	line := fmt.Sprintf("%s: min = %.6g ms, max = %.6g ms, mean = %.6g ms, median = %.6g ms", name, t.Percentile(0), t.Percentile(100), t.Mean(), t.Median())
	for _, p := range j.percentiles {
		line += fmt.Sprintf(", percentile(%g%%) = %.6g ms", p, t.Percentile(p))
	}
	j.console.info("%s", line)
}

// jsonLines writes an array with an element on each line.
func jsonLines(elements []any) ([]byte, error) {
	lines := make([][]byte, len(elements))
	for i, e := range elements {
		var err error
		lines[i], err = json.Marshal(e)
		if err != nil {
			return nil, err
		}
	}
	return slices.Concat([]byte("[\n"), bytes.Join(lines, []byte(",\n")), []byte("\n]\n")), nil
}

func timesJSON(trace measure.Trace) ([]byte, error) {
	type run struct {
		StartEnq     float64 `json:"startEnqMs"`
		EndEnq       float64 `json:"endEnqMs"`
		StartH2D     float64 `json:"startH2dMs"`
		EndH2D       float64 `json:"endH2dMs"`
		StartCompute float64 `json:"startComputeMs"`
		EndCompute   float64 `json:"endComputeMs"`
		StartD2H     float64 `json:"startD2hMs"`
		EndD2H       float64 `json:"endD2hMs"`
		H2D          float64 `json:"h2dMs"`
		Compute      float64 `json:"computeMs"`
		D2H          float64 `json:"d2hMs"`
		Latency      float64 `json:"latencyMs"`
	}
	ms := measure.Ms
	var runs []any
	for _, s := range trace.Samples {
		runs = append(runs, run{
			ms(s.Enqueue.Start), ms(s.Enqueue.End()), ms(s.Upload.Start), ms(s.Upload.End()),
			ms(s.Compute.Start), ms(s.Compute.End()), ms(s.Download.Start), ms(s.Download.End()),
			ms(s.Upload.Length), ms(s.Compute.Length), ms(s.Download.Length), ms(s.Latency()),
		})
	}
	return jsonLines(runs)
}

func (j *job) reportProfile(p measure.Profile) error {
	if j.has("dumpProfile") {
		j.console.info("\n=== Profile (%d iterations ) ===\n%11s%13s%13s%10s   Layer", p.Runs, "Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)")
		for _, l := range append(slices.Clip(p.Layers), p.All) {
			j.console.info("%11.2f%13.4f%13.4f%10.1f   %s", l.Total, l.Mean, l.Median, l.Percent, l.Name)
		}
	}
	return j.export("exportProfile", func() ([]byte, error) {
		type layer struct {
			Name    string  `json:"name"`
			Total   float64 `json:"timeMs"`
			Mean    float64 `json:"averageMs"`
			Median  float64 `json:"medianMs"`
			Percent float64 `json:"percentage"`
		}
		elements := []any{map[string]int{"count": p.Runs}}
		for _, l := range p.Layers {
			elements = append(elements, layer(l))
		}
		return jsonLines(elements)
	})
}

func (j *job) reportTensors(b *trt.Bindings, tensors []trt.TensorBinding) error {
	if err := j.dumpRaw(b, tensors); err != nil {
		return err
	}
	if !j.has("dumpOutput") && !j.has("exportOutput") {
		return nil
	}
	if j.has("dumpOutput") {
		j.console.info("Output Tensors:")
	}
	var objects []string
	for _, info := range tensors {
		if info.Input {
			continue
		}
		t, err := b.Read(info.Name)
		if err != nil {
			return err
		}
		values, err := formatValues(t)
		if err != nil {
			return fmt.Errorf("output %q cannot be written as text, so use --dumpRawBindingsToFile: %w", info.Name, err)
		}
		if j.has("dumpOutput") {
			j.console.info("%s: (%s)\n%s", info.Name, shapespec.FormatDims(t.Shape()), strings.Join(values, " "))
		}
		name, err := json.Marshal(info.Name)
		if err != nil {
			return err
		}
		objects = append(objects, fmt.Sprintf(`{"name":%s,"dimensions":%q,"values":[%s]}`, name, shapespec.FormatDims(t.Shape()), strings.Join(values, ",")))
	}
	return j.export("exportOutput", func() ([]byte, error) { return []byte("[\n" + strings.Join(objects, ",\n") + "\n]\n"), nil })
}

// formatValues writes each element so that it reads back exactly. What is not finite is spelled as Python's json reads it.
func formatValues(t tensor.Tensor) ([]string, error) {
	switch t.DataType() {
	case tensor.TypeFloat32, tensor.TypeFloat16, tensor.TypeBFloat16:
		spelling := strings.NewReplacer("+Inf", "Infinity", "-Inf", "-Infinity")
		return formatAs(t, func(v float32) string { return spelling.Replace(strconv.FormatFloat(float64(v), 'g', -1, 32)) })
	default:
		return formatAs(t, func(v int64) string { return strconv.FormatInt(v, 10) })
	}
}

func formatAs[T tensor.Element](t tensor.Tensor, format func(T) string) ([]string, error) {
	values, err := measure.ValuesAs[T](t)
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = format(v)
	}
	return texts, err
}

var (
	unsafeInFileName = regexp.MustCompile(`[^0-9A-Za-z.,_-]`)
	rawTypeNames     = map[tensor.DataType]string{
		tensor.TypeFloat32: "fp32", tensor.TypeFloat16: "fp16", tensor.TypeBFloat16: "bf16", tensor.TypeFloat8: "fp8", tensor.TypeFloat4: "fp4",
	}
)

const dumpRawFlag = "--dumpRawBindingsToFile"

// rawFileName returns the file that a tensor's bytes are dumped to, such as y.output.1.1000.fp32.raw.
func rawFileName(t trt.TensorBinding, shape tensor.Shape) string {
	role := "output"
	if t.Input {
		role = "input"
	}
	dims, kind := strings.ReplaceAll(shapespec.FormatDims(shape), "x", "."), cmp.Or(rawTypeNames[t.DataType], t.DataType.String())
	return unsafeInFileName.ReplaceAllString(strings.Join([]string{t.Name, role, dims, kind, "raw"}, "."), "_")
}

// eachRawFile visits the tensors that --dumpRawBindingsToFile writes, if it is given.
func (j *job) eachRawFile(b *trt.Bindings, tensors []trt.TensorBinding, visit func(name, file string, buffer trt.Buffer) error) error {
	if !j.has("dumpRawBindingsToFile") {
		return nil
	}
	buffers, err := b.Buffers()
	if err != nil {
		return err
	}
	owners := map[string]string{}
	for _, t := range tensors {
		file := rawFileName(t, buffers[t.Name].Shape)
		if other, taken := owners[file]; taken {
			return fmt.Errorf("%s: %q and %q would both go to %s: use --exportOutput", dumpRawFlag, other, t.Name, file)
		}
		owners[file] = t.Name
		if err := visit(t.Name, file, buffers[t.Name]); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) dumpRaw(b *trt.Bindings, tensors []trt.TensorBinding) error {
	return j.eachRawFile(b, tensors, func(name, file string, buffer trt.Buffer) (err error) {
		data := make([]byte, buffer.Size)
		if buffer.Memory == nil {
			data, err = b.Host(name)
		} else if len(data) > 0 {
			_, err = buffer.Memory.ReadAt(data, 0)
		}
		// A shape that depends on random data may differ from the one that was checked.
		if err := cmp.Or(err, j.guard.Check(dumpRawFlag, file)); err != nil {
			return err
		}
		if err := j.save(file, data); err != nil {
			return fmt.Errorf("%s: %w", dumpRawFlag, err)
		}
		j.console.info("Wrote %s", file)
		return nil
	})
}
