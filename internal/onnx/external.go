package onnx

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/puretrt/puretrt/tensor"
)

// External says where a tensor's data lies outside the model file.
type External struct {
	Location       string // relative to the model's Dir
	Offset, Length int64
}

// IsExternal reports whether the data lies outside the model file.
func (t *TensorProto) IsExternal() bool { return t.GetDataLocation() == TensorProto_EXTERNAL }

// External returns the place of an external tensor's data. Length is always
// what the type and shape need.
func (t *TensorProto) External() (External, error) {
	size, err := tensor.ByteSize(dataType(t.GetDataType()), t.GetDims())
	if err != nil {
		return External{}, err
	}
	e, seen := External{Length: size}, map[string]bool{}
	for _, entry := range t.GetExternalData() {
		key, value := entry.GetKey(), entry.GetValue()
		if seen[key] {
			// Readers differ in which one they take.
			return External{}, fmt.Errorf("its external data has two values for %q", key)
		}
		seen[key] = true
		switch key {
		case "location":
			e.Location = value
		case "offset", "length":
			n, err := strconv.ParseInt(value, 10, 64)
			switch {
			case err != nil || n < 0:
				return External{}, fmt.Errorf("its external data has the %s %q, which is not a number of bytes", key, value)
			case key == "offset":
				e.Offset = n
			case n != size && n != 0: // 0 stands for "not given"
				return External{}, fmt.Errorf("it needs %d bytes of data, but its external data has the length %d", size, n)
			}
		}
	}
	if e.Location == "" {
		return External{}, errors.New("its external data has no location")
	}
	return e, nil
}

// SetExternal drops the tensor's own data and points it at e.
func (t *TensorProto) SetExternal(e External) {
	t.RawData, t.FloatData, t.DoubleData, t.Int32Data, t.Int64Data, t.Uint64Data = nil, nil, nil, nil, nil, nil
	t.DataLocation = TensorProto_EXTERNAL.Enum()
	t.ExternalData = []*StringStringEntryProto{
		{Key: new("location"), Value: &e.Location},
		{Key: new("offset"), Value: new(strconv.FormatInt(e.Offset, 10))},
		{Key: new("length"), Value: new(strconv.FormatInt(e.Length, 10))},
	}
}

// ExternalFiles returns the locations of the model's external data, sorted.
func (m *Model) ExternalFiles() []string {
	files := map[string]bool{}
	for _, t := range m.AllTensors() {
		for _, entry := range t.GetExternalData() {
			if t.IsExternal() && entry.GetKey() == "location" {
				files[entry.GetValue()] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(files))
}

// CheckExternal checks that every external file can be opened and is long
// enough for the tensors in it.
func (m *Model) CheckExternal() error {
	sizes := map[string]int64{}
	for _, t := range m.AllTensors() {
		if !t.IsExternal() {
			continue
		}
		e, err := t.External()
		if err != nil {
			return fmt.Errorf("%w: tensor %q: %w", ErrInvalid, t.GetName(), err)
		}
		if _, ok := sizes[e.Location]; !ok {
			f, size, err := m.OpenExternal(e.Location)
			if err != nil {
				return err
			}
			sizes[e.Location] = size
			_ = f.Close()
		}
		if err := m.checkRange(t, e, sizes[e.Location]); err != nil {
			return err
		}
	}
	return nil
}

func (m *Model) checkRange(t *TensorProto, e External, size int64) error {
	if e.Offset <= size && e.Length <= size-e.Offset {
		return nil
	}
	return fmt.Errorf("external data file %q is incomplete: it has %d bytes, and tensor %q needs %d from offset %d: "+
		"download it again (in a Git checkout, run `git lfs pull`)", filepath.Join(m.Dir, e.Location), size, t.GetName(), e.Length, e.Offset)
}

func (m *Model) readExternal(t *TensorProto) (tensor.Tensor, error) {
	e, err := t.External()
	if err != nil {
		return tensor.Tensor{}, err
	}
	f, size, err := m.OpenExternal(e.Location)
	if err != nil {
		return tensor.Tensor{}, err
	}
	defer func() { _ = f.Close() }()
	if err := m.checkRange(t, e, size); err != nil {
		return tensor.Tensor{}, err
	}
	out := tensor.Zeros(dataType(t.GetDataType()), t.GetDims()...)
	if _, err := f.ReadAt(out.Bytes(), e.Offset); err != nil {
		return tensor.Tensor{}, fmt.Errorf("reading tensor %q: %w", t.GetName(), err)
	}
	return out, nil
}
