package onnx

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/puretrt/puretrt/internal/files"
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
	for _, t := range m.ExternalTensors() {
		for _, entry := range t.GetExternalData() {
			if entry.GetKey() == "location" {
				files[entry.GetValue()] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(files))
}

// ExternalTensors returns those of [Model.AllTensors] whose data lies outside the model file.
func (m *Model) ExternalTensors() []*TensorProto {
	return slices.DeleteFunc(m.AllTensors(), func(t *TensorProto) bool { return !t.IsExternal() })
}

// CheckExternal checks that every external file can be opened and is long
// enough for the tensors in it.
func (m *Model) CheckExternal() error {
	sizes := map[string]int64{}
	for _, t := range m.ExternalTensors() {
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
	r, f, err := m.OpenTensor(t)
	if err != nil {
		return tensor.Tensor{}, err
	}
	defer func() { _ = f.Close() }()
	out := tensor.Zeros(dataType(t.GetDataType()), t.GetDims()...)
	if _, err := io.ReadFull(r, out.Bytes()); err != nil {
		return tensor.Tensor{}, fmt.Errorf("reading tensor %q: %w", t.GetName(), err)
	}
	return out, nil
}

// OpenTensor returns a reader of an external tensor's data, and the file that it reads, which the caller closes.
func (m *Model) OpenTensor(t *TensorProto) (*io.SectionReader, io.Closer, error) {
	e, err := t.External()
	if err != nil {
		return nil, nil, err
	}
	f, size, err := m.OpenExternal(e.Location)
	if err != nil {
		return nil, nil, err
	}
	if err := m.checkRange(t, e, size); err != nil {
		return nil, nil, errors.Join(err, f.Close())
	}
	return io.NewSectionReader(f, e.Offset, e.Length), f, nil
}

// WeightsFile is one file with the data of all of a model's external tensors.
type WeightsFile struct {
	Model  *Model
	places []External
}

// WriteTo writes the whole file. It can be called again.
func (f *WeightsFile) WriteTo(w io.Writer) (end int64, _ error) {
	const alignment = 4096 // lets a reader map each tensor
	f.places = nil
	for _, t := range f.Model.ExternalTensors() {
		r, from, err := f.Model.OpenTensor(t)
		padding := make([]byte, -end&(alignment-1))
		if err == nil {
			_, err = io.CopyN(w, io.MultiReader(bytes.NewReader(padding), r), int64(len(padding))+r.Size())
			_ = from.Close()
		}
		if err != nil {
			return end, fmt.Errorf("copying the weights %q: %w", t.GetName(), err)
		}
		e := External{Offset: end + int64(len(padding)), Length: r.Size()}
		f.places, end = append(f.places, e), e.Offset+e.Length
	}
	return end, nil
}

// Save writes the file at path, and points the model's tensors at it, by its name alone.
func (f *WeightsFile) Save(path string) error {
	if err := files.Write(path, f); err != nil {
		return err
	}
	for i, t := range f.Model.ExternalTensors() {
		f.places[i].Location = filepath.Base(path)
		t.SetExternal(f.places[i])
	}
	return nil
}
