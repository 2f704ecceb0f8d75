package native

import (
	"errors"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/tensor"
)

var (
	hostMemoryData = Method0[Ptr]("VHostMemory", "data")
	hostMemorySize = Method0[uint64]("VHostMemory", "size")
	hostMemoryType = Method0[int32]("VHostMemory", "type")
)

type owned = Owned

// HostMemory owns an IHostMemory. A pointer to it converts to a *trt.HostMemory.
type HostMemory struct {
	owned
	data     []byte
	dataType tensor.DataType
	line     abi.Line
}

// NewHostMemory takes over what c has just returned, which may be null. It retains parent, which owns the scope.
func NewHostMemory(c *Call, ptr Ptr, parent *Handle) (*HostMemory, error) {
	if err := c.Check(Valid(ptr)); err != nil {
		return nil, err
	}
	// A build that succeeds may have logged errors about tactics that it skipped.
	c.Reset()
	m := Own(&HostMemory{line: c.Lib().Version.Line}, parent.Scope.NewHandle("host memory", ptr, parent))
	m.data = Bytes(hostMemoryData.Call(c, ptr), int(hostMemorySize.Call(c, ptr)))
	m.dataType = c.DataType(hostMemoryType.Call(c, ptr))
	if err := c.Err(); err != nil {
		return nil, errors.Join(err, m.h.Close())
	}
	return m, nil
}

// TakeBytes is [NewHostMemory] for a caller that wants only a copy of the contents.
func TakeBytes(c *Call, ptr Ptr, parent *Handle) ([]byte, error) {
	m, err := NewHostMemory(c, ptr, parent)
	if err != nil {
		return nil, err
	}
	data := append([]byte{}, m.data...)
	return data, m.h.Close()
}

// Data returns the native bytes, which may be read only between the handle's Enter and Leave.
func (m *HostMemory) Data() []byte { return m.data }

// DataType returns the type that TensorRT gives for the contents.
func (m *HostMemory) DataType() tensor.DataType { return m.dataType }

// Line returns the line of the library that made the block.
func (m *HostMemory) Line() abi.Line { return m.line }
