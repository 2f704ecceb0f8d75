package builder

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

var (
	configSetCalibrator         = native.Method1[native.Void, native.Ptr]("VBuilderConfig", "setInt8Calibrator")
	configSetCalibrationProfile = native.Method1[bool, native.Ptr]("VBuilderConfig", "setCalibrationProfile")
)

// Calibrator finds INT8 ranges by running the model on sample inputs during a
// build. Lines 8 and 10 have one. It is for one build at a time.
type Calibrator struct {
	// Batches yields every input of the model, in the model's types and always in
	// the same shapes. It may reuse its tensors. An error ends the build.
	Batches iter.Seq2[tensor.Map, error]
	// MinMax takes each tensor's largest magnitude as its range, which suits
	// transformers. The default, entropy calibration, cuts off outliers.
	MinMax bool
	// Table is set by a build that succeeds, to the ranges in TensorRT's text format.
	Table []byte
}

// calibration feeds a Calibrator's batches to TensorRT.
//
// They come from a goroutine, since iter.Pull cannot switch to an iterator
// from within a native callback. It and TensorRT use the buffers alternately.
type calibration struct {
	network *Network
	device  cuda.Device
	next    chan struct{} // lets the goroutine fill the buffers again
	filled  chan struct{} // closed when there are no more batches
	unread  bool          // the buffers hold the first batch, which TensorRT has yet to ask for

	profile trt.Profile // the first batch's shapes
	buffers map[string]*cuda.Memory
	table   []byte
}

// startCalibration reads the first batch, whose shapes TensorRT needs beforehand. It returns nil if there is none.
func (j *job) startCalibration(ctx context.Context, stop context.CancelCauseFunc) *calibration {
	user := j.cfg.Calibrator
	if user == nil || j.c.Failed() {
		return nil
	}
	if user.Batches == nil {
		j.fail("Config.Calibrator has no Batches")
		return nil
	}
	k := &calibration{
		network: j.n, device: j.device, next: make(chan struct{}), filled: make(chan struct{}),
		profile: trt.Profile{}, buffers: map[string]*cuda.Memory{},
	}
	go k.feed(ctx, stop, user.Batches)
	j.atEnd(func() {
		stop(nil)
		for more := true; more; {
			_, more = <-k.filled
		}
		for _, m := range k.buffers {
			_ = m.Close() // it fails only after CUDA has, which the build reports
		}
	})
	_, k.unread = <-k.filled
	if !k.unread {
		return nil // ctx says why
	}

	class, algorithm := "IInt8EntropyCalibrator2", j.c.Enum("CalibrationAlgoType", "kENTROPY_CALIBRATION_2")
	if user.MinMax {
		class, algorithm = "IInt8MinMaxCalibrator", j.c.Enum("CalibrationAlgoType", "kMINMAX_CALIBRATION")
	}
	j.setCallbacks(configSetCalibrator, class, native.Methods{
		"getAlgorithm": func(native.Args) uintptr { return uintptr(algorithm) },
		// The batch is a dimension of the inputs, and TensorRT wants 1 here.
		"getBatchSize": func(native.Args) uintptr { return 1 },
		"getBatch":     func(a native.Args) uintptr { return native.Bool(k.bind(ctx, stop, a)) },
		"readCalibrationCache": func(a native.Args) uintptr {
			*native.At[uint64](a.Word(0)) = 0
			return 0
		},
		"writeCalibrationCache": func(a native.Args) uintptr {
			k.table = slices.Clone(native.Bytes(a.Word(0), int(a.Word(1))))
			return 0
		},
	})
	if slices.ContainsFunc(j.n.inputs, TensorInfo.needsProfile) {
		j.accepted(configSetCalibrationProfile.Call(j.c, j.config, j.newProfile(k.profile)), "the shapes of the calibration batches")
	}
	return k
}

func (k *calibration) feed(ctx context.Context, stop context.CancelCauseFunc, batches iter.Seq2[tensor.Map, error]) {
	defer close(k.filled)
	defer stopOnPanic("Calibrator.Batches", stop)
	count := 0
	for batch, err := range batches {
		if err == nil {
			err = k.upload(batch)
		}
		if err != nil {
			stop(fmt.Errorf("calibration batch %d: %w", count, err))
			return
		}
		count++
		k.filled <- struct{}{}
		select {
		case <-k.next:
		case <-ctx.Done():
			return
		}
	}
	if count == 0 {
		stop(errors.New("the calibrator gave no batch"))
	}
}

// bind answers getBatch: it gives TensorRT the address of each input that it names.
func (k *calibration) bind(ctx context.Context, stop context.CancelCauseFunc, a native.Args) bool {
	if !k.unread {
		select {
		case k.next <- struct{}{}:
		case <-k.filled: // closed, since the goroutine sends nothing until it has received from next
			return false
		}
		if _, more := <-k.filled; !more {
			return false
		}
	}
	k.unread = false
	count := int(int32(a.Word(2)))
	for i, name := range native.Slice[native.Ptr](a.Word(1), count) {
		m := k.buffers[native.GoString(name)]
		if m == nil {
			stop(fmt.Errorf("calibration asks for %q, which is no input", native.GoString(name)))
			return false
		}
		native.Slice[native.Ptr](a.Word(0), count)[i] = m.Pointer()
	}
	return ctx.Err() == nil
}

func (k *calibration) upload(batch tensor.Map) error {
	inputs := k.network.inputs
	for _, name := range slices.Sorted(maps.Keys(batch)) {
		if !slices.ContainsFunc(inputs, func(in TensorInfo) bool { return in.Name == name }) {
			return fmt.Errorf("%w: there is no input named %q, only %s", trt.ErrInput, name, quotedNames(inputs))
		}
	}
	for _, in := range inputs {
		t, ok := batch[in.Name]
		if !ok {
			return fmt.Errorf("%w: input %q is missing", trt.ErrInput, in.Name)
		}
		t, err := k.checkInput(in, t)
		if err != nil {
			return fmt.Errorf("%w: %q: %w", trt.ErrInput, in.Name, err)
		}
		if k.buffers[in.Name] == nil {
			allocate := k.device.Allocate
			if in.ShapeTensor {
				allocate = k.device.AllocatePinned // TensorRT reads these on the CPU
			}
			m, err := allocate(max(1, int64(len(t.Bytes()))))
			if err != nil {
				return err
			}
			k.buffers[in.Name] = m
		}
		if _, err := k.buffers[in.Name].WriteAt(t.Bytes(), 0); err != nil {
			return err
		}
	}
	return nil
}

// checkInput checks a tensor against the network and the first batch, and returns it in the network's type.
func (k *calibration) checkInput(in TensorInfo, t tensor.Tensor) (tensor.Tensor, error) {
	if err := t.Validate(); err != nil {
		return t, err
	}
	if t.DataType() != in.DataType {
		if declared := k.network.declared[in.Name]; t.DataType() != declared {
			return t, fmt.Errorf("it is %s, and the model takes %s", t.DataType(), declared)
		}
		narrow := tensor.Zeros(in.DataType, t.Shape()...)
		if err := tensor.Convert(narrow, t); err != nil {
			return t, err
		}
		t = narrow
	}
	if in.CheckShape(t.Shape()) != nil {
		return t, fmt.Errorf("it has the shape %v, and the model takes %v", t.Shape(), in.Shape)
	}
	numbers := slices.Clone([]int64(t.Shape()))
	if in.ShapeTensor {
		numbers = make([]int64, t.Shape().Len())
		if err := tensor.Convert(tensor.Of(numbers, t.Shape()...), t); err != nil {
			return t, err
		}
	}
	if first, ok := k.profile[in.Name]; !ok {
		k.profile[in.Name] = trt.Range{Min: numbers, Opt: numbers, Max: numbers}
	} else if !slices.Equal(first.Opt, numbers) {
		return t, fmt.Errorf("it has %v where the first batch had %v, and TensorRT calibrates at one shape", numbers, first.Opt)
	}
	return t, nil
}

// finish hands over the table of a build that has succeeded. k may be nil.
func (k *calibration) finish(j *job) {
	switch {
	case k == nil:
	case k.table == nil:
		j.fail("TensorRT built the plan without calibrating it")
	default:
		j.cfg.Calibrator.Table = k.table
	}
}
