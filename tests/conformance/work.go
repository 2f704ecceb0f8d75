package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

func work(s settings) int {
	opts := &session.Options{Fallback: true, Logger: slog.New(slog.DiscardHandler)}
	opts.Build.NoTF32, opts.Build.OptimizationLevel = true, new(0)
	opts.EngineCache.Mode, opts.TimingCache.Mode = session.Off, session.Off
	for _, option := range s.options {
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
			err = answers.Encode(runCase(dir, s.build, opts))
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

func runCase(dir string, buildOnly bool, opts *session.Options) result {
	path := filepath.Join(dir, "model.onnx")
	sets, err := readSets(path)
	if err != nil {
		return result{Outcome: unreadable, Detail: err.Error()}
	}
	if buildOnly {
		return buildCase(path, sets, *opts)
	}
	s, err := session.Open(context.Background(), path, opts)
	if err != nil {
		return result{}.failed(err)
	}
	defer s.Close() //nolint:errcheck // Only results are judged.
	// The third run is the replay of a graph.
	for run := range 3 {
		for i, set := range sets {
			got, err := s.Run(context.Background(), set.inputs)
			if err != nil {
				return describe(s.Report()).failed(fmt.Errorf("run %d of data set %d: %w", run+1, i, err))
			}
			var differences []error
			for _, name := range slices.Sorted(maps.Keys(set.outputs)) {
				if err := compare(got[name], set.outputs[name]); err != nil {
					differences = append(differences, fmt.Errorf("output %q: %w", name, err))
				}
			}
			if differences != nil {
				r := describe(s.Report())
				r.Outcome, r.Detail = wrong, fmt.Sprintf("run %d of data set %d: %v (it would have %s)", run+1, i, errors.Join(differences...), r.Outcome)
				return r
			}
		}
	}
	return describe(s.Report())
}

func (r result) failed(err error) result {
	r.Outcome, r.Detail, r.Fatal = refused, err.Error(), errors.Is(err, cuda.ErrFatal)
	return r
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
		set.inputs, err = readTensors(dir, "input", model.Inputs())
		if err != nil {
			return nil, err
		}
		set.outputs, err = readTensors(dir, "output", model.Outputs())
		if err != nil {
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

// describe says where a case that passed has run, and why any of it was the fallback's.
func describe(report session.Report) result {
	r := result{Outcome: mixed, Lowered: report.Lowered, Notes: report.Notes}
	var engines int
	var reasons []string
	for _, p := range report.Partitions {
		r.Partitions = append(r.Partitions, fmt.Sprintf("%s: %d", p.Backend, len(p.Nodes)))
		switch {
		case p.Backend == session.BackendTensorRT && p.FallbackRuns == 0:
			engines++
		case len(p.Nodes) > 0 && p.Nodes[0].Reason != "":
			r.Fallback = append(r.Fallback, p.Nodes...)
		default:
			reasons = append(reasons, report.Notes...)
		}
	}
	for _, n := range r.Fallback {
		reasons = append(reasons, n.Op+": "+n.Reason)
	}
	slices.Sort(reasons)
	r.Detail = strings.Join(slices.Compact(reasons), "; ")
	switch engines {
	case 0:
		r.Outcome = onFallback
	case len(report.Partitions):
		r.Outcome = onTensorRT
	}
	return r
}
