package ort

import (
	"path/filepath"

	"github.com/puretrt/puretrt/internal/onnx"
)

// resolveExternal checks a model's external data, and returns a model that names
// the files by their real paths beneath one folder. ONNX Runtime refuses a link
// that leads out of the model's folder, as those in Hugging Face's cache do.
func resolveExternal(model *onnx.Model) (*onnx.Model, error) {
	if err := model.CheckExternal(); err != nil {
		return nil, err
	}
	locations := model.ExternalFiles()
	if len(locations) == 0 {
		return model, nil
	}
	dir, err := filepath.Abs(model.Dir)
	if err != nil {
		return nil, err
	}
	resolved, paths := model.Clone(), map[string]string{}
	for i, location := range locations {
		path, err := filepath.EvalSymlinks(filepath.Join(dir, location))
		if err != nil {
			return nil, err
		}
		paths[location] = path
		if i == 0 {
			resolved.Dir = filepath.Dir(path)
		}
		for !beneath(resolved.Dir, path) && resolved.Dir != filepath.Dir(resolved.Dir) {
			resolved.Dir = filepath.Dir(resolved.Dir)
		}
	}
	for _, t := range resolved.AllTensors() {
		if !t.IsExternal() {
			continue
		}
		e, err := t.External()
		if err != nil {
			return nil, err
		}
		if e.Location, err = filepath.Rel(resolved.Dir, paths[e.Location]); err != nil {
			return nil, err
		}
		t.SetExternal(e)
	}
	return resolved, nil
}

func beneath(dir, path string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}
