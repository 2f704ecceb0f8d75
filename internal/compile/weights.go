package compile

import (
	"bytes"
	"crypto/sha256"
	"fmt"

	"github.com/puretrt/puretrt/internal/compile/cache"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/onnx"
)

// This file deals with external weights: tensors that a model keeps in other files.

// useExternalData puts into a model the content of its one external file.
func useExternalData(m *onnx.Model, data []byte) error {
	if locations := m.ExternalFiles(); len(locations) != 1 {
		return fmt.Errorf("it stands for one file, and the model has external weights in %d", len(locations))
	}
	for _, t := range m.ExternalTensors() {
		e, err := t.External()
		if err != nil {
			return err
		}
		if e.Offset > int64(len(data))-e.Length {
			return fmt.Errorf("it has %d bytes, and %q lies beyond them", len(data), t.GetName())
		}
		t.RawData, t.ExternalData, t.DataLocation = append([]byte{}, data[e.Offset:][:e.Length]...), nil, nil
	}
	return nil
}

// computeDigest covers the graph and all weights. It reads the external files anew on each call.
func (s *Source) computeDigest() (digest, error) {
	var sums []byte
	add := func(sum digest) { sums = append(sums, sum[:]...) }
	if s.external != nil {
		add(cache.Sum(s.external))
	}
	for _, location := range s.Model.ExternalFiles() {
		sum, err := sumExternal(s.Model, location)
		if err != nil {
			return digest{}, err
		}
		add(sum)
	}
	add(s.fileDigest())
	return sha256.Sum256(sums), nil
}

func sumExternal(m *onnx.Model, location string) (digest, error) {
	f, size, err := m.OpenExternal(location)
	if err != nil {
		return digest{}, err
	}
	defer f.Close() //nolint:errcheck // It was only read.
	return cache.SumReaderAt(f, size)
}

// CheckUnchanged fails if the external files, which have just been read, are no longer those that the keys were made from.
func (c *Compiler) CheckUnchanged() error {
	if c.source.inMemory {
		return nil
	}
	now, err := c.source.computeDigest()
	if err == nil && now != c.digests.model {
		err = fmt.Errorf("the external weights of %s have changed since it was opened: open it again", c.source.name())
	}
	return err
}

// HoldWeights reads the external weights into memory, so that later builds do not depend on their files.
// The parser cannot be given more than 2 GiB that way: a larger model's builds check its files instead.
func (c *Compiler) HoldWeights() error {
	if c.source.inMemory {
		return nil
	}
	size := c.source.Size()
	for _, t := range c.model.ExternalTensors() {
		e, err := t.External()
		if err != nil {
			return err
		}
		size += e.Length
	}
	if size == c.source.Size() || size > onnx.MaxFileSize {
		return nil
	}
	// The steps share their tensors with the model, so each is read once.
	contents := map[*onnx.TensorProto][]byte{}
	models := []*onnx.Model{c.model}
	for _, s := range c.steps {
		models = append(models, s.Model)
	}
	for _, m := range models {
		for _, t := range m.ExternalTensors() {
			if _, ok := contents[t]; ok {
				continue
			}
			data, err := m.Tensor(t)
			if err != nil {
				return err
			}
			contents[t] = data.Bytes()
		}
	}
	if err := c.CheckUnchanged(); err != nil {
		return err
	}
	for t, data := range contents {
		t.RawData, t.ExternalData, t.DataLocation = data, nil, nil
	}
	c.source.inMemory = true
	return nil
}

// saveModel writes a model that loads by itself: its external weights are copied to a file beside it.
func saveModel(m *onnx.Model, path string) error {
	if len(m.ExternalFiles()) > 0 {
		m = m.Clone()
		if err := (&onnx.WeightsFile{Model: m}).Save(path + ".data"); err != nil {
			return err
		}
	}
	data, err := m.Marshal()
	if err != nil {
		return err
	}
	return files.Write(path, bytes.NewReader(data))
}
