// Lowlevel does by hand what a session does: it builds a plan, loads it within a budget of GPU
// memory, describes the engine and runs it through bindings.
//
//	lowlevel [-budget MiB] MODEL.onnx INPUT.npy
//
// The model must have one input. Without a GPU or TensorRT, a session runs it on the CPU.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tensor/npy"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

func main() {
	log.SetFlags(0)
	budget := flag.Int64("budget", 1024, "the most GPU memory that the engine may take, in `MiB`")
	flag.Parse()
	if flag.NArg() != 2 {
		log.Print("usage: lowlevel [-budget MiB] MODEL.onnx INPUT.npy")
		os.Exit(2)
	}
	input, err := npy.ReadFile(flag.Arg(1))
	if err != nil {
		log.Fatal(err)
	}
	outputs, err := run(context.Background(), os.Stdout, flag.Arg(0), input, *budget<<20)
	if err != nil {
		log.Fatalf("%+v", err) // %+v adds TensorRT's log
	}
	for name, output := range outputs {
		fmt.Printf("Output %q: %v\n", name, output)
		if values, err := tensor.Data[float32](output); err == nil {
			fmt.Printf("  starts with %.4g\n", values[:min(8, len(values))])
		}
	}
}

func run(ctx context.Context, w io.Writer, model string, input tensor.Tensor, budget int64) (tensor.Map, error) {
	report := log.New(w, "", 0)
	outputs, err := onGPU(ctx, report, model, input, budget)
	if errors.Is(err, cuda.ErrNoGPU) || errors.Is(err, loader.ErrNotFound) {
		// Only sessions have a fallback. Their warning says why it is used.
		return inSession(ctx, report, model, input)
	}
	return outputs, err
}

//nolint:errcheck // The results are in Go memory before the deferred calls to Close.
func onGPU(ctx context.Context, report *log.Logger, model string, input tensor.Tensor, budget int64) (tensor.Map, error) {
	lib, err := trt.Open(&trt.Options{Build: true})
	if err != nil {
		return nil, err
	}
	// The budget covers the engine's weights and scratch memory, but not the bindings' buffers.
	allocator, err := trt.NewAllocator(&trt.AllocatorOptions{Budget: budget})
	if err != nil {
		return nil, err
	}
	defer allocator.Close()
	runtime, err := lib.NewRuntime(&trt.RuntimeOptions{Allocator: allocator})
	if err != nil {
		return nil, err
	}
	defer runtime.Close()

	plan, err := build(ctx, lib, model, input.Shape())
	if err != nil {
		return nil, err
	}
	engine, err := runtime.Load(plan)
	if err != nil {
		return nil, err
	}
	defer engine.Close()
	snapshot, err := engine.Snapshot(0)
	if err != nil {
		return nil, err
	}
	report.Println("Engine:", snapshot)

	exec, err := engine.NewExecutionContext(nil)
	if err != nil {
		return nil, err
	}
	defer exec.Close()
	bindings, err := trt.NewBindings(exec, nil)
	if err != nil {
		return nil, err
	}
	defer bindings.Close()

	// Write and Read copy. In a loop, trt.Input and trt.Output give the pinned memory itself.
	if err := bindings.Write(engine.Inputs()[0].Name, input); err != nil {
		return nil, err
	}
	if err := bindings.Run(ctx); err != nil {
		return nil, err
	}
	outputs := tensor.Map{}
	for _, info := range engine.Outputs() {
		outputs[info.Name], err = bindings.Read(info.Name)
		if err != nil {
			return nil, err
		}
	}
	report.Println("Bindings:", bindings)

	memory, err := allocator.Snapshot()
	if err != nil {
		return nil, err
	}
	report.Println("Memory:", memory)
	report.Println("Ran on", lib)
	return outputs, nil
}

// build makes a plan for inputs of one shape.
//
//nolint:errcheck // The plan is in Go memory before the deferred calls to Close.
func build(ctx context.Context, lib *trt.Library, model string, shape tensor.Shape) ([]byte, error) {
	b, err := builder.New(lib, nil)
	if err != nil {
		return nil, err
	}
	defer b.Close()
	network, err := b.ParseFile(model, nil)
	if err != nil {
		return nil, err
	}
	defer network.Close()
	inputs := network.Inputs()
	if len(inputs) != 1 {
		return nil, fmt.Errorf("%s has %d inputs, and this program gives only one", model, len(inputs))
	}
	plan, err := b.Build(ctx, network, &builder.Config{
		Profiles: []trt.Profile{{inputs[0].Name: {Min: shape, Opt: shape, Max: shape}}},
	})
	if err != nil {
		return nil, err
	}
	defer plan.Close()
	return plan.Bytes()
}

func inSession(ctx context.Context, report *log.Logger, model string, input tensor.Tensor) (tensor.Map, error) {
	s, err := session.Open(ctx, model, &session.Options{Fallback: true})
	if err != nil {
		return nil, err
	}
	defer s.Close() //nolint:errcheck // The results are in Go memory by then.
	inputs := s.Inputs()
	if len(inputs) != 1 {
		return nil, fmt.Errorf("%s has %d inputs, and this program gives only one", model, len(inputs))
	}
	outputs, err := s.Run(ctx, tensor.Map{inputs[0].Name: input})
	if err != nil {
		return nil, err
	}
	report.Println("Ran without bindings or a budget, on", s.Report().Where())
	return outputs, nil
}
