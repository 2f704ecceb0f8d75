package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// The tolerances of ONNX's own runner, with an absolute one that ONNX Runtime meets.
const relative, absolute = 1e-3, 1e-5

func work(options []string) int {
	opts := &session.Options{Fallback: true, Logger: slog.New(slog.DiscardHandler)}
	opts.Build.NoTF32, opts.Build.OptimizationLevel = true, new(0)
	opts.EngineCache.Mode, opts.TimingCache.Mode = session.Off, session.Off
	for _, option := range options {
		key, value, _ := strings.Cut(option, "=")
		if err := opts.Set(key, value); err != nil {
			fmt.Println(err)
			return 2
		}
	}
	// Further builders are quick only while one is alive.
	if lib, err := trt.Open(&trt.Options{Build: true}); err == nil {
		if b, err := builder.New(lib, &builder.Options{Logger: opts.Logger}); err == nil {
			defer b.Close() //nolint:errcheck // The process is ending.
		}
	}
	cases, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.NewFile(3, "answers"))
	for {
		var dir string
		err := cases.Decode(&dir)
		if err == nil {
			err = answers.Encode(runCase(dir, opts))
		}
		if errors.Is(err, io.EOF) {
			return 0
		} else if err != nil {
			fmt.Println(err)
			return 1
		}
	}
}

type dataSet struct{ inputs, outputs tensor.Map }

func runCase(dir string, opts *session.Options) (r result) {
	path := filepath.Join(dir, "model.onnx")
	sets, err := readSets(path)
	if err != nil {
		return result{Outcome: unreadable, Detail: err.Error()}
	}
	s, err := session.Open(context.Background(), path, opts)
	if err != nil {
		return result{Outcome: refused, Detail: err.Error()}
	}
	defer s.Close() //nolint:errcheck // Only results are judged.
	// The third run is the replay of a graph.
	for range 3 {
		for _, set := range sets {
			got, err := s.Run(context.Background(), set.inputs)
			if err != nil {
				return result{Outcome: refused, Detail: err.Error()}
			}
			for name, want := range set.outputs {
				if err := compare(got[name], want); err != nil {
					where := place(s.Report())
					return result{Outcome: wrong, Detail: fmt.Sprintf("output %q: %v (it would have %s)", name, err, where.Outcome)}
				}
			}
		}
	}
	return place(s.Report())
}

func readSets(path string) (sets []dataSet, err error) {
	model, err := onnx.Load(path)
	if err != nil {
		return nil, err
	}
	for i := 0; ; i++ {
		dir := filepath.Join(filepath.Dir(path), fmt.Sprintf("test_data_set_%d", i))
		if _, err := os.Stat(dir); err != nil && i > 0 {
			return sets, nil
		}
		var set dataSet
		if set.inputs, err = readTensors(dir, "input", model.Inputs()); err != nil {
			return nil, err
		}
		if set.outputs, err = readTensors(dir, "output", model.Outputs()); err != nil {
			return nil, err
		}
		sets = append(sets, set)
	}
}

// readTensors goes by position, since the files need not hold names.
func readTensors(dir, kind string, infos []tensor.Info) (tensor.Map, error) {
	all := tensor.Map{}
	for i, info := range infos {
		data, err := os.ReadFile(filepath.Join(dir, fmt.Sprintf("%s_%d.pb", kind, i)))
		if err == nil && info.DataType.Bits() == 0 {
			err = fmt.Errorf("%s %q is no numeric tensor", kind, info.Name)
		}
		if err == nil {
			_, all[info.Name], err = onnx.ParseTensor(data)
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func compare(got, want tensor.Tensor) error {
	if got.DataType() != want.DataType() || !got.Shape().Equal(want.Shape()) {
		return fmt.Errorf("got %s, want %s", got, want)
	}
	a, errA := floats(got)
	b, errB := floats(want)
	if err := errors.Join(errA, errB); err != nil {
		return err
	}
	tolerance := func(x float64) float64 { return absolute + relative*math.Abs(x) }
	if !strings.Contains(want.DataType().String(), "float") {
		tolerance = func(float64) float64 { return 0 }
	}
	for i := range b {
		same := a[i] == b[i] || math.IsNaN(a[i]) && math.IsNaN(b[i])
		if near := !math.IsInf(b[i], 0) && math.Abs(a[i]-b[i]) <= tolerance(b[i]); !same && !near {
			return fmt.Errorf("element %d is %v, want %v", i, a[i], b[i])
		}
	}
	return nil
}

func floats(t tensor.Tensor) ([]float64, error) {
	wide := tensor.Zeros(tensor.TypeFloat64, t.Shape()...)
	if err := tensor.Convert(wide, t); err != nil {
		return nil, err
	}
	return tensor.Data[float64](wide)
}

// place says where a case that passed has run, and why any of it was the fallback's.
func place(report session.Report) result {
	var engines int
	var reasons []string
	for _, p := range report.Partitions {
		switch {
		case p.Backend == session.BackendTensorRT && p.FallbackRuns == 0:
			engines++
		case len(p.Nodes) > 0 && p.Nodes[0].Reason != "":
			reasons = append(reasons, p.Nodes[0].Op+": "+p.Nodes[0].Reason)
		default:
			reasons = append(reasons, report.Notes...)
		}
	}
	r := result{Outcome: mixed, Detail: strings.Join(reasons, "; ")}
	switch engines {
	case 0:
		r.Outcome = onFallback
	case len(report.Partitions):
		r.Outcome = onTensorRT
	}
	return r
}
