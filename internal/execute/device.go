package execute

import (
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// onDevice is the part of a [Call] that deals with device tensors.
type onDevice struct {
	// deviceInputs and deviceOutputs are the caller's.
	deviceInputs, deviceOutputs []*cuda.Tensor
	// owned hold results between steps.
	owned      []*cuda.Tensor
	copyStream *cuda.Stream
	// downloads has, for each step, the memory for inputs that it needs on the host. mixed is a step's inputs with those in place.
	downloads []tensor.Map
	mixed     tensor.Map
}

// validate is [tensor.Tensor.Validate] for a tensor that may be on the GPU.
func (x *Executor) validate(t tensor.Tensor) error {
	switch d := program.DeviceTensor(t); {
	case t.Device() == nil:
		return t.Validate()
	case d == nil || d.Shape() == nil:
		return errors.New("the device tensor is nil, or not one of package cuda")
	case d.Device() != x.options.Device:
		return fmt.Errorf("the tensor is on GPU %d, and the session on GPU %d", d.Device(), x.options.Device)
	}
	return nil
}

// checkDeviceOutputs checks the device tensors that the caller has given for outputs.
func (c *Call) checkDeviceOutputs(out tensor.Map) error {
	c.deviceOutputs = c.deviceOutputs[:0]
	for name, t := range out {
		if t.Device() == nil {
			continue
		}
		err := c.x.validate(t)
		switch {
		case !c.x.Outputs.Has(name):
			err = fmt.Errorf("the model gives only %s", c.x.Outputs.Names())
		case slices.Contains(c.deviceOutputs, program.DeviceTensor(t)):
			err = errors.New("another output was given the same device tensor")
		}
		if err != nil {
			return fmt.Errorf("%w: output %q: %w", trt.ErrInput, name, err)
		}
		c.deviceOutputs = append(c.deviceOutputs, program.DeviceTensor(t))
	}
	return nil
}

// bindsDirectly reports whether the engine can use a device tensor of this type as it is. Any other goes through the host.
func (e *engine) bindsDirectly(t *trt.TensorBinding, dt tensor.DataType) bool {
	return dt == t.DataType && t.Format == "LINEAR" && !t.OnHost && !t.ShapeTensor && (t.Input || e.linearOutputs)
}

// takesDirectly is bindsDirectly for an input, if the engine has it, in its declared type.
func (e *engine) takesDirectly(name string) bool {
	t := findBinding(e.inputs[0], name)
	return t != nil && e.bindsDirectly(t, e.declared[name])
}

// givesDirectly is bindsDirectly for an output in its declared type.
func (e *engine) givesDirectly(t *trt.TensorBinding) bool {
	dt := e.declared[t.Name]
	return e.bindsDirectly(t, dt) || dt == tensor.TypeUndefined && e.bindsDirectly(t, t.DataType)
}

// hostInputs returns in, with a copy in Go memory of each device tensor whose values the CPU needs for a step.
func (c *Call) hostInputs(s *step, in tensor.Map, all bool) (tensor.Map, error) {
	e := s.engine.Load()
	if !all && s.varying == nil && (e == nil || !e.hasShapeTensor) {
		return in, nil
	}
	copies, found := c.downloads[s.index], false
	for i := range s.Inputs {
		name := s.Inputs[i].Name
		d := program.DeviceTensor(in[name])
		if d == nil || !all && !s.varying[name] && !e.takesShapeTensor(name) {
			continue
		}
		t, err := download(name, d, copies[name])
		if err != nil {
			return nil, err
		}
		if !found {
			found = true
			clear(c.mixed)
			for j := range s.Inputs {
				c.mixed[s.Inputs[j].Name] = in[s.Inputs[j].Name]
			}
		}
		copies[name], c.mixed[name] = t, t
	}
	if !found {
		return in, nil
	}
	return c.mixed, nil
}

func (e *engine) takesShapeTensor(name string) bool {
	if e == nil {
		return false
	}
	t := findBinding(e.inputs[0], name)
	return t != nil && t.ShapeTensor
}

func download(name string, from *cuda.Tensor, into tensor.Tensor) (tensor.Tensor, error) {
	t, err := from.DownloadInto(into)
	return t, program.CopyError(name, err)
}

// store copies t to out[name], on the GPU if a device tensor is there, and otherwise in Go memory.
func (c *Call) store(out tensor.Map, name string, t tensor.Tensor) (err error) {
	from, to := program.DeviceTensor(t), program.DeviceTensor(out[name])
	switch {
	case to == nil:
		err = copyToHost(out, name, t)
	case from == nil:
		err = to.Upload(t)
	case from != to:
		err = c.copyOnDevice(to, from)
	}
	return program.CopyError(name, err)
}

// copyOnDevice makes to a copy of from, one of which is the call's own.
func (c *Call) copyOnDevice(to, from *cuda.Tensor) (err error) {
	if c.copyStream == nil {
		c.copyStream, err = c.x.options.Device.NewStream()
		if err != nil {
			return err
		}
	}
	// The stream holds the memory of its copies until it has been waited for.
	if done, _ := c.copyStream.Done(); done {
		if err := c.copyStream.Synchronize(); err != nil {
			return err
		}
	}
	return from.Read(c.copyStream, func(src *cuda.Memory) error {
		size, err := tensor.ByteSize(from.DataType(), from.Shape())
		err = errors.Join(err, to.Resize(from.DataType(), from.Shape()...))
		if err != nil {
			return err
		}
		return to.Write(c.copyStream, func(dst *cuda.Memory) error { return c.copyStream.Copy(dst, src, size) })
	})
}

// keepOnDevice makes m[name] a device tensor of the call's own.
func (c *Call) keepOnDevice(m tensor.Map, name string) error {
	if m[name].Device() != nil {
		return nil
	}
	t, err := c.x.options.Device.NewTensor(tensor.TypeUint8, 0)
	if err == nil {
		c.owned = append(c.owned, t)
		m[name] = t.Ref()
	}
	return err
}

// placeOutputs decides where a step's results go. A step on the GPU writes straight to the caller's device tensor, unless that
// is an input too. It leaves on the GPU what a later step takes there, or what the caller wants there.
func (c *Call) placeOutputs(s *step, out tensor.Map) error {
	results := c.results[s.index]
	for i := range s.Outputs {
		name := s.Outputs[i].Name
		if d := program.DeviceTensor(results[name]); d != nil && !slices.Contains(c.owned, d) {
			delete(results, name)
		}
		wanted := program.DeviceTensor(out[name])
		switch {
		case s.onFallback() && !s.runsOnProvider():
		case wanted != nil && results[name].Device() == nil && !c.mayBeInput(wanted):
			results[name] = wanted.Ref()
		case wanted != nil || c.x.feedsGPU(s, name) && s.givesDirectly(name):
			if err := c.keepOnDevice(results, name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Call) noteDeviceInputs(in tensor.Map) {
	c.deviceInputs = c.deviceInputs[:0]
	for _, t := range in {
		if d := program.DeviceTensor(t); d != nil {
			c.deviceInputs = append(c.deviceInputs, d)
		}
	}
}

// mayBeInput reports whether writing t could change an input. Wrapped memory can overlap.
func (c *Call) mayBeInput(t *cuda.Tensor) bool {
	return slices.Contains(c.deviceInputs, t) || isWrapped(t) && slices.ContainsFunc(c.deviceInputs, isWrapped)
}

func isWrapped(t *cuda.Tensor) bool { return native.SharedBy[*native.DeviceTensor](t).Wrapped }

// keepPassThrough copies an input that is an output too, before any output is written.
func (c *Call) keepPassThrough(name string, t tensor.Tensor) error {
	if t.Device() != nil {
		if err := c.keepOnDevice(c.passThrough, name); err != nil {
			return err
		}
	}
	return c.store(c.passThrough, name, t)
}

func (s *step) givesDirectly(name string) bool {
	if s.runsOnProvider() {
		return s.fallback.Load().OnGPU(name)
	}
	e := s.engine.Load()
	if e == nil {
		return false
	}
	t := findBinding(e.outputs, name)
	return t != nil && e.givesDirectly(t)
}

// feedsGPU reports whether a step after s takes the named tensor on the GPU.
func (x *Executor) feedsGPU(s *step, name string) bool {
	return slices.ContainsFunc(x.steps[s.index+1:], func(later *step) bool {
		if later.runsOnProvider() {
			return later.fallback.Load().OnGPU(name)
		}
		e := later.engine.Load()
		return e != nil && !later.onFallback() && e.takesDirectly(name)
	})
}

// closeTensors frees what the call has on the GPU. c may be nil.
func (c *Call) closeTensors() (err error) {
	if c == nil {
		return nil
	}
	err = errors.Join(c.copyStream.Close(), c.scanner.close())
	for _, t := range c.owned {
		err = errors.Join(err, t.Close())
	}
	c.owned, c.copyStream, c.scanner = nil, nil, nil
	return err
}
