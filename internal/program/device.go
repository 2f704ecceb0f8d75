package program

import (
	"errors"
	"fmt"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// DeviceTensor returns the device tensor that t refers to, or nil.
func DeviceTensor(t tensor.Tensor) *cuda.Tensor {
	d, _ := t.Device().(*cuda.Tensor)
	return d
}

// CopyError names the device tensor of a failed copy. Unless CUDA has failed, the tensor is at fault: it is closed, or too small.
// err may be nil.
func CopyError(name string, err error) error {
	if err == nil {
		return nil
	}
	if _, ofCUDA := errors.AsType[*cuda.Error](err); ofCUDA {
		return fmt.Errorf("%q: %w", name, err)
	}
	return fmt.Errorf("%w: %q: %w", trt.ErrInput, name, err)
}
