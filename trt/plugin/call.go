package plugin

import (
	"errors"
	"fmt"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// Call is one run of a layer. It and all that it holds belong to TensorRT, and are valid until Enqueue returns.
type Call struct {
	// Stream has the work that computes the inputs, which may not be done yet. Work for the outputs goes on it.
	Stream          *cuda.Stream
	Inputs, Outputs []Tensor

	capturable bool
	kernels    []loadedKernel
}

// Tensor is a row-major input or output in the GPU's memory.
type Tensor struct {
	DataType tensor.DataType
	Shape    tensor.Shape
	Memory   *cuda.Memory
}

type loadedKernel struct {
	ptx, name string
	module    *cuda.Module
	kernel    *cuda.Kernel
}

// Launch queues a kernel on the stream, as [cuda.Stream.LaunchKernel] does. It loads the PTX the first time, and unloads it with the plugin.
func (c *Call) Launch(ptx, kernel string, config cuda.LaunchConfig, args ...any) error {
	for _, k := range c.kernels {
		if k.name == kernel && k.ptx == ptx {
			return c.Stream.LaunchKernel(k.kernel, config, args...)
		}
	}
	module, err := c.Stream.Device().LoadPTX(ptx)
	if err != nil {
		return err
	}
	k, err := module.Kernel(kernel)
	if err != nil {
		return errors.Join(err, module.Close())
	}
	c.kernels = append(c.kernels, loadedKernel{ptx, kernel, module, k})
	return c.Stream.LaunchKernel(k, config, args...)
}

// Download waits for the stream, and returns a copy of t in Go memory.
func (c *Call) Download(t Tensor) (tensor.Tensor, error) {
	host := tensor.Zeros(t.DataType, t.Shape...)
	return host, c.transfer("download a plugin's tensor", t, host, false)
}

// Upload copies values, of t's type and with as many elements, into t.
func (c *Call) Upload(t Tensor, values tensor.Tensor) error {
	return c.transfer("upload a plugin's tensor", t, values, true)
}

func (c *Call) transfer(op string, t Tensor, host tensor.Tensor, upload bool) error {
	stream, memory, data := native.HandleOf(c.Stream), native.HandleOf(t.Memory), host.Bytes()
	return memory.Do(op, func(call *native.Call) error {
		switch err := host.Validate(); {
		case err != nil:
			return call.Fail(err)
		case c.capturable:
			return call.Fail(errors.New("a plugin that works on the host must not be registered as Capturable"))
		case host.DataType() != t.DataType || int64(len(data)) != memory.Size:
			return call.Fail(fmt.Errorf("%v does not fit %v%v", host, t.DataType, t.Shape))
		case len(data) == 0:
			return nil
		}
		native.Transfer(call, stream.Ptr, data, memory.Ptr, upload)
		return nil
	})
}

// lendTo makes the stream and the tensors' memories, which have no addresses until a run.
func (c *Call) lendTo(scope *native.Scope, inputs, outputs int) {
	c.Stream = native.NewLent[cuda.Stream]("plugin's stream", scope)
	all := make([]Tensor, inputs+outputs)
	for i := range all {
		all[i].Memory = native.NewLent[cuda.Memory]("plugin's tensor", scope)
	}
	c.Inputs, c.Outputs = all[:inputs:inputs], all[inputs:]
}
