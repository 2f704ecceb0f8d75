package ort

import (
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// newValue returns an OrtValue for a valid host tensor. It shares t's memory, unless t holds strings.
func (c *calls) newValue(t tensor.Tensor) uintptr {
	shape, rank, dataType := pin(c, t.Shape()), uintptr(len(t.Shape())), toCType(t.DataType())
	if t.DataType() != tensor.TypeString {
		return c.own(releaseValue, c.get(createTensorWithDataAsOrtValue, c.cpuMemory, pin(c, t.Bytes()), uintptr(len(t.Bytes())), shape, rank, dataType))
	}
	value := c.own(releaseValue, c.get(createTensorAsOrtValue, c.allocator, shape, rank, dataType))
	// FillStringTensor would end each element at its first NUL.
	buffer := make([]uintptr, 1)
	index, result := uintptr(0), pin(c, buffer)
	for _, s := range tensor.EachString(t.Bytes()) {
		c.do(getResizedStringTensorElementBuffer, value, index, uintptr(len(s)), result)
		if c.err != nil {
			break
		}
		copy(native.Bytes(buffer[0], len(s)), s)
		index++
	}
	return value
}

// copyStrings copies an OrtValue of strings into Go memory.
func (c *calls) copyStrings(value uintptr, shape tensor.Shape) (tensor.Tensor, error) {
	text, starts := make([]byte, c.get(getStringTensorDataLength, value)), make([]uintptr, shape.Len()+1)
	c.do(getStringTensorContent, value, pin(c, text), uintptr(len(text)), pin(c, starts), uintptr(shape.Len()))
	if c.err != nil {
		return tensor.Tensor{}, c.err
	}
	starts[shape.Len()] = uintptr(len(text))
	data := make([]byte, 0, len(text)+4*len(starts))
	for i := range shape.Len() {
		data = tensor.AppendString(data, text[starts[i]:starts[i+1]])
	}
	return tensor.FromBytes(tensor.TypeString, data, shape...), nil
}
