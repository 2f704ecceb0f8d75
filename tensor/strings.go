package tensor

import (
	"encoding/binary"
	"fmt"
	"iter"
)

// lengthSize is the size of the length that comes before each element of a string tensor.
const lengthSize = 4

// OfStrings returns a tensor of [TypeString] with a copy of values, which may hold any bytes.
func OfStrings(values []string, dims ...int64) Tensor {
	var data []byte
	for _, s := range values {
		data = AppendString(data, s)
	}
	return FromBytes(TypeString, data, dims...)
}

// AppendString appends one element, of less than 4 GiB, to the data of a string tensor.
func AppendString[S string | []byte](data []byte, s S) []byte {
	return append(binary.LittleEndian.AppendUint32(data, uint32(len(s))), s...)
}

// Strings returns a copy of the elements of t, which must be of [TypeString].
func Strings(t Tensor) ([]string, error) {
	if err := t.Validate(); err != nil {
		return nil, err
	}
	if t.dtype != TypeString {
		return nil, fmt.Errorf("the tensor holds %s, not strings", t.dtype)
	}
	values := make([]string, 0, t.shape.Len())
	for _, s := range EachString(t.data) {
		values = append(values, string(s))
	}
	return values, nil
}

// EachString yields the elements in the data of a string tensor, without copying them, each with
// the offset at which it ends. It stops before an element that is cut short.
func EachString(data []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for end := 0; len(data)-end >= lengthSize; {
			start, size := end+lengthSize, binary.LittleEndian.Uint32(data[end:])
			if uint64(size) > uint64(len(data)-start) {
				return
			}
			end = start + int(size)
			if !yield(end, data[start:end:end]) {
				return
			}
		}
	}
}

func (t Tensor) validateStrings() error {
	count, used := int64(0), 0
	for end := range EachString(t.data) {
		count, used = count+1, end
	}
	switch {
	case used < len(t.data):
		return fmt.Errorf("element %d of %s is cut short: each is a length of 4 bytes, and then that many bytes", count, t)
	case count != t.shape.Len():
		return fmt.Errorf("the shape of %s does not fit its %d elements", t, count)
	}
	return nil
}
