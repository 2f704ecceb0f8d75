package onnx

import (
	"bytes"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/puretrt/puretrt/internal/files"
)

// LoadFS is [Load] for a file of fsys. The external data is left for [Model.ReadExternalFS].
func LoadFS(fsys fs.FS, name string) (*Model, error) {
	data, err := files.ReadFS(fsys, name)
	if err != nil {
		return nil, err
	}
	return ParseFile(data, "", name)
}

// ReadBeneathFS is [OpenBeneath] for the folder dir of fsys, and returns the file's content.
func ReadBeneathFS(fsys fs.FS, dir, location, what string) ([]byte, error) {
	if err := checkBeneath(location, what); err != nil {
		return nil, err
	}
	name := path.Join(dir, strings.ReplaceAll(location, `\`, "/"))
	data, err := files.ReadFS(fsys, name)
	if err != nil {
		return nil, fmt.Errorf("%s %w", what, err)
	}
	if err := files.CheckFetched(data[:min(len(data), files.HeadSize)]); err != nil {
		return nil, fmt.Errorf("%s %q: %w", what, name, err)
	}
	return data, nil
}

// ReadExternalFS reads the external files of the model at Path in fsys into Files. The tensors
// stay external, so that every pass, and so every cache key, sees the same model as on disk.
func (m *Model) ReadExternalFS(fsys fs.FS) error {
	for _, location := range m.ExternalFiles() {
		data, err := ReadBeneathFS(fsys, path.Dir(m.Path), location, "external data file")
		if err != nil {
			return err
		}
		if m.Files == nil {
			m.Files = map[string][]byte{}
		}
		m.Files[location] = data
	}
	return nil
}

// Inlined returns m with the data of Files inside its tensors, for native code, which cannot read Files. It copies no data.
func (m *Model) Inlined() (*Model, error) {
	if m.Files == nil {
		return m, nil
	}
	c := m.Clone()
	c.Files = nil
	for _, t := range c.ExternalTensors() {
		e, err := t.External()
		if err == nil {
			err = m.checkRange(t, e, int64(len(m.Files[e.Location])))
		}
		if err != nil {
			return nil, err
		}
		t.RawData, t.ExternalData, t.DataLocation = m.Files[e.Location][e.Offset:][:e.Length], nil, nil
	}
	return c, nil
}

// memoryFile is an entry of [Model.Files], open for reading.
type memoryFile struct{ *bytes.Reader }

func (memoryFile) Close() error { return nil }
