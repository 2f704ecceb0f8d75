package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/trt"
)

type report struct {
	GPU  cuda.Properties   `json:"gpu"`
	CUDA cuda.Installation `json:"cuda"`
	// Driver is the kernel driver's release, where the system tells it.
	Driver    string   `json:"driver,omitempty"`
	Libraries []string `json:"libraries"`
	Settings  Settings `json:"settings"`
	Rows      []row    `json:"rows"`
	Sweep     []peak   `json:"native_sweep,omitempty"`
	Notes     []string `json:"notes,omitempty"`
	Skipped   []string `json:"skipped,omitempty"`
	Failed    []string `json:"failed,omitempty"`
}

type figure struct {
	Caller string `json:"caller"`
	// Value is a median, in the row's unit.
	Value float64 `json:"value"`
	// P99 is the latency that 99 in 100 calls stay within.
	P99 time.Duration `json:"p99_ns,omitempty"`
}

type row struct {
	Workload string  `json:"workload"`
	Unit     string  `json:"unit"`
	Ours     figure  `json:"ours"`
	Beside   *figure `json:"beside,omitempty"`
	Ratio    float64 `json:"ratio,omitempty"`
	Target   string  `json:"target,omitempty"`
	Met      *bool   `json:"met,omitempty"` // nil without a target
}

func ratioRow(workload, unit string, ours, beside figure) row {
	return row{Workload: workload, Unit: unit, Ours: ours, Beside: &beside, Ratio: ours.Value / beside.Value}
}

func (r row) atMost(limit float64) row {
	r.Target, r.Met = fmt.Sprintf("≤ %.2f", limit), new(r.Ratio <= limit)
	return r
}

func (r row) atLeast(limit float64) row {
	r.Target, r.Met = fmt.Sprintf("≥ %.2f", limit), new(r.Ratio >= limit)
	return r
}

func (f figure) text(unit string) string {
	digits := 1
	if f.Value >= 1000 || unit == "allocations" {
		digits = 0
	}
	s := fmt.Sprintf("%.*f %s", digits, f.Value, unit)
	if f.P99 >= time.Millisecond {
		return s + fmt.Sprintf(" (p99 %v)", f.P99.Round(10*time.Microsecond))
	} else if f.P99 > 0 {
		return s + fmt.Sprintf(" (p99 %v)", f.P99.Round(100*time.Nanosecond))
	}
	return s
}

func (r row) String() string {
	cells := []string{r.Workload, r.Ours.Caller, r.Ours.text(r.Unit), "", "", "", r.Target, ""}
	if r.Beside != nil {
		cells[3], cells[4], cells[5] = r.Beside.Caller, r.Beside.text(r.Unit), fmt.Sprintf("%.3f", r.Ratio)
	}
	if r.Met != nil {
		cells[7] = map[bool]string{true: "met", false: "**missed**"}[*r.Met]
	}
	return "| " + strings.Join(cells, " | ") + " |"
}

func (r *report) add(x row) {
	log.Println(x)
	r.Rows = append(r.Rows, x)
}

// compare adds a row of two latencies. A limit of 0 is no target.
func (r *report) compare(workload string, ours, beside *caller, limit float64) {
	latency := func(c *caller) figure {
		return figure{c.name, float64(percentile(c.times, 0.5)) / float64(time.Microsecond), percentile(c.times, 0.99)}
	}
	x := ratioRow(workload, "µs", latency(ours), latency(beside))
	if limit > 0 {
		x = x.atMost(limit)
	}
	r.add(x)
}

func (r *report) uses(lib *trt.Library) {
	if name := fmt.Sprint(lib.Version(), " ", lib.File().Flavor); !slices.Contains(r.Libraries, name) {
		r.Libraries = append(r.Libraries, name)
	}
}

func (r *report) note(format string, args ...any) {
	log.Printf(format, args...)
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *report) skip(what string, why error) {
	log.Printf("SKIPPED %s: %v", what, why)
	r.Skipped = append(r.Skipped, fmt.Sprintf("%s: %v", what, why))
}

func (r *report) fail(what string, why error) {
	log.Printf("FAILED %s: %v", what, why)
	r.Failed = append(r.Failed, fmt.Sprintf("%s: %v", what, why))
}

func (r *report) save(path string) error {
	if path == "" {
		return nil
	}
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}

func (r *report) markdown() string {
	lines := []string{
		fmt.Sprintf("%s (compute capability %d.%d), driver %s for CUDA %s, CUDA runtime %s, TensorRT %s.",
			r.GPU.Name, r.GPU.Major, r.GPU.Minor, r.Driver, r.CUDA.Driver, r.CUDA.Version, strings.Join(r.Libraries, " and ")),
		fmt.Sprintf("Medians, host to host, of %d interleaved rounds, on plans of optimization level %d.", r.Settings.Rounds, r.Settings.Level),
		"",
		"| Workload | Call | Figure | Beside | Its figure | Ratio | Target | |",
		"|---|---|--:|---|--:|--:|---|---|",
	}
	for _, x := range r.Rows {
		lines = append(lines, x.String())
	}
	for _, s := range r.Notes {
		lines = append(lines, "", s)
	}
	for _, s := range r.Skipped {
		lines = append(lines, "", "SKIPPED "+s)
	}
	for _, s := range r.Failed {
		lines = append(lines, "", "FAILED "+s)
	}
	return strings.Join(lines, "\n") + "\n"
}

func driverRelease() string {
	text, _ := os.ReadFile("/proc/driver/nvidia/version")
	for word := range strings.FieldsSeq(string(text)) {
		if strings.Contains(word, ".") && strings.Trim(word, "0123456789.") == "" {
			return word
		}
	}
	return "unknown"
}
