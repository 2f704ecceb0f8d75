package epcontext

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/onnx"
)

// Write stores a context model that runs without the original. Each engine
// brings its Plan; its Path is ignored.
//
// Every file appears whole or not at all, and the model comes last. The files
// it refers to are named after their content, so a reader finds the old model
// with the old files or the new with the new. Old files are not removed, as
// another model may use them.
func (t Target) Write(original *onnx.Model, parts []Part) error {
	if err := t.write(original, parts); err != nil {
		return fmt.Errorf("writing the context model %s: %w", t.Path, err)
	}
	return nil
}

func (t Target) write(original *onnx.Model, parts []Part) error {
	for _, location := range original.ExternalFiles() {
		if sameFile(t.Path, filepath.Join(original.Dir, location)) {
			return errors.New("it holds the model's external weights: give trt_ep_context_file_path another file or a folder")
		}
	}
	parts = slices.Clone(parts)
	for i, p := range parts {
		if p.Engine == nil {
			continue
		}
		e := *p.Engine
		if len(e.Plan) == 0 {
			return fmt.Errorf("part %d has no plan", i)
		}
		if e.ModelFile == "" && original.Path != "" {
			e.ModelFile = filepath.Base(original.Path)
		}
		e.Path = ""
		if !t.Embed {
			sum, suffix := sha256.Sum256(e.Plan), ".engine"
			if e.Stripped {
				suffix = strippedSuffix
			}
			if t.Encrypt != nil {
				suffix += EncryptedSuffix
			}
			e.Path = path.Join(t.EngineDir, t.fileName(sum[:], suffix))
		}
		parts[i].Engine = &e
	}
	m, err := Assemble(original, parts)
	if err != nil {
		return err
	}
	external := m.ExternalTensors()
	if t.Embed {
		if err := embedWeights(m, external); err != nil {
			return err
		}
	}

	if err := os.MkdirAll(filepath.Dir(t.Path), 0o755); err != nil {
		return err
	}
	for _, p := range parts {
		if p.Engine != nil && !t.Embed {
			if err := t.writeEngine(p.Engine); err != nil {
				return err
			}
		}
	}
	if !t.Embed && len(external) > 0 {
		if err := t.copyWeights(m); err != nil {
			return err
		}
	}
	data, err := m.Marshal()
	if err != nil {
		return err
	}
	return files.Write(t.Path, bytes.NewReader(data))
}

func (t Target) writeEngine(e *Engine) error {
	// Making the folder through a root refuses a link that leads outside, as loading would.
	root, err := os.OpenRoot(filepath.Dir(t.Path))
	if err != nil {
		return err
	}
	name := filepath.FromSlash(e.Path)
	if err := errors.Join(root.MkdirAll(filepath.Dir(name), 0o755), root.Close()); err != nil {
		return err
	}
	name = filepath.Join(root.Name(), name)
	if t.Encrypt != nil {
		return t.Encrypt(name, e.Plan) // A cipher may derive its key from the path, so it gets the final one.
	}
	return files.Write(name, bytes.NewReader(e.Plan))
}

func (t Target) fileName(sum []byte, suffix string) string {
	return fmt.Sprintf("%s_%x%s", stem(t.Path), sum[:8], suffix)
}

// embedWeights makes the model one file, checking the size before it reads.
func embedWeights(m *onnx.Model, external []*onnx.TensorProto) error {
	size := int64(proto.Size(m.ModelProto))
	for _, t := range external {
		e, err := t.External()
		if err != nil {
			return err
		}
		if e.Length > onnx.MaxFileSize-size {
			return errTooLarge(max(size+e.Length, e.Length))
		}
		size += e.Length
	}
	for _, t := range external {
		data, err := m.Tensor(t)
		if err != nil {
			return err
		}
		t.RawData, t.ExternalData, t.DataLocation = data.Bytes(), nil, nil
	}
	return nil
}

// copyWeights copies the fallback's external weights into one new file, and points the tensors at it.
func (t Target) copyWeights(m *onnx.Model) error {
	file, hash := &onnx.WeightsFile{Model: m}, sha256.New()
	if _, err := file.WriteTo(hash); err != nil {
		return err
	}
	return file.Save(filepath.Join(filepath.Dir(t.Path), t.fileName(hash.Sum(nil), ".data")))
}
