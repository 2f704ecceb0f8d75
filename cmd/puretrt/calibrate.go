package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

type calibrateFlags struct {
	session sessionFlags
	output  string
	method  session.CalibrationMethod
	format  session.TableFormat
}

func newCalibrate() *cobra.Command {
	var f calibrateFlags
	cmd := &cobra.Command{
		Use:   "calibrate MODEL SAMPLES... -o TABLE",
		Short: "Make an INT8 calibration table from sample inputs",
		Long: `Make an INT8 calibration table from sample inputs.

A sample is a .npy, .npz or TensorProto .pb file, or a folder with a file for each input,
such as ONNX's test_data_set_0. SAMPLES are samples, or folders of them.`,
		Example: `  puretrt calibrate model.onnx samples -o table.json
  puretrt build model.onnx --int8 --calibration table.json -o model.plan`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 {
				return usagef("calibrate takes an ONNX model, and then the samples or their folder")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return f.calibrate(cmd, args[0], args[1:]) },
	}
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "the `file` to write the table to")
	cmd.Flags().Func("method", "the `method`: entropy, minmax or outputs (default: entropy where the library has it)",
		choice(&f.method, session.CalibrateEntropy, session.CalibrateMinMax, session.CalibrateOutputs))
	cmd.Flags().Func("format", "the table's `format`: flatbuffers, json, cache or native (default: by extension, else flatbuffers)",
		choice(&f.format, session.TableFlatBuffers, session.TableJSON, session.TableCache, session.TableNative))
	f.session.register(cmd)
	return cmd
}

// choice parses a flag that takes one of a few words.
func choice[T ~string](value *T, words ...T) func(string) error {
	return func(text string) error {
		*value = T(strings.ToLower(strings.TrimSpace(text)))
		if !slices.Contains(words, *value) {
			return fmt.Errorf("want one of %q", words)
		}
		return nil
	}
}

func (f *calibrateFlags) calibrate(cmd *cobra.Command, model string, sources []string) error {
	if f.output == "" {
		return usagef("say where to write the table, with -o TABLE")
	}
	file, err := session.Describe(model)
	if err != nil {
		return err
	}
	if file.Model == nil {
		return fmt.Errorf("%s is a plan: calibration needs the ONNX model", model)
	}
	var paths []string
	for _, source := range sources {
		found, err := findSamples(source, file.Model.Inputs)
		if err != nil {
			return err
		}
		paths = append(paths, found...)
	}
	if err := f.session.prepareOutput("-o", f.output, model, tensorFiles(paths, file.Model.Inputs)...); err != nil {
		return err
	}

	samples := func(yield func(tensor.Map, error) bool) {
		const task = "Reading samples"
		defer display.finish(task)
		for i, path := range paths {
			display.update(task, "", int64(i), int64(len(paths)), false)
			if !yield(readSample(path, file.Model.Inputs)) {
				return
			}
		}
	}
	table, err := session.Calibrate(cmd.Context(), model, samples, &session.CalibrationOptions{Method: f.method, Session: f.session.opts})
	if err != nil {
		return err
	}
	if err := uninterrupted(cmd.Context(), func() error { return table.Save(f.output, f.format) }); err != nil {
		return err
	}
	return linePage("%s: the ranges of %s, from %s", f.output, count(len(table), "tensor", "tensors"), count(len(paths), "sample", "samples")).print()
}

func readSample(path string, inputs []tensor.Info) (tensor.Map, error) {
	r := inputReader{inputs: inputs, tensors: tensor.Map{}}
	err := r.readUnnamed(path)
	if err == nil {
		err = requireInputs(inputs, r.tensors)
	}
	if err != nil {
		return nil, fmt.Errorf("sample %s: %w", path, err)
	}
	return r.tensors, nil
}

// findSamples returns source if that is one sample, and otherwise the samples in it.
func findSamples(source string, inputs []tensor.Info) ([]string, error) {
	stat, err := os.Stat(source)
	if err != nil {
		return nil, err
	}
	has := func(name string) bool { return exists(filepath.Join(source, name)) }
	testCase := has(numberedFile(0)) && !has(numberedFile(len(inputs)))
	named := len(inputs) > 1 && has(namedFile(inputs[0]))
	if !stat.IsDir() || testCase || named {
		return []string{source}, nil
	}
	entries, err := os.ReadDir(source)
	if err != nil {
		return nil, err
	}
	var samples []string
	for _, entry := range entries {
		name := entry.Name()
		path, ext := filepath.Join(source, name), strings.ToLower(filepath.Ext(name))
		switch {
		case strings.HasPrefix(name, "."), name == "__MACOSX", strings.HasPrefix(name, "output_") && ext == ".pb":
		case ext == ".npy", ext == ".npz", ext == ".pb", isDir(path):
			samples = append(samples, path)
		}
	}
	if len(samples) == 0 {
		return nil, fmt.Errorf("%s has no samples: no .npy, .npz or .pb file, and no folder", source)
	}
	return samples, nil
}
