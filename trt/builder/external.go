package builder

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/sharedlib"
)

// locateWeights sets s.path. The parser opens external weights through the C library, which on Windows cannot
// take every path. The model then gets other names for those files or, where there are none, their content.
func (s *source) locateWeights() error {
	if s.model.Dir == "" {
		return nil
	}
	renamed, unreachable := s.convertPaths()
	if len(renamed) == 0 && (unreachable == nil || len(s.model.ExternalFiles()) == 0) {
		return nil
	}
	m, err := onnx.Parse(s.data, s.model.Dir) // s.model may have its nodes in another order.
	if err != nil {
		return err
	}
	for _, t := range m.ExternalTensors() {
		if unreachable != nil {
			value, err := s.model.Tensor(t)
			if err != nil {
				return err
			}
			t.DataLocation, t.ExternalData, t.RawData = nil, nil, value.Bytes()
		} else if e, _ := t.External(); renamed[e.Location] != "" { // CheckExternal has read it.
			e.Location = renamed[e.Location]
			t.SetExternal(e)
		}
	}
	s.data, err = m.Marshal()
	if err != nil && unreachable != nil {
		return fmt.Errorf("%w; nor do its weights fit into the model: %w", unreachable, err)
	}
	return err
}

// convertPaths sets s.path, and returns the new location of each external file that needs one.
func (s *source) convertPaths() (renamed map[string]string, err error) {
	s.path, err = sharedlib.CPath(filepath.Join(s.model.Dir, "model.onnx"))
	if err != nil {
		return nil, err
	}
	const separator = string(filepath.Separator)
	depth := strings.Count(s.path, separator)
	renamed = map[string]string{}
	for _, location := range s.model.ExternalFiles() {
		path, err := sharedlib.CPath(filepath.Join(s.model.Dir, location))
		if err != nil {
			return nil, err
		}
		if rest := strings.SplitN(path, separator, depth+1)[depth]; rest != filepath.Clean(location) {
			renamed[location] = rest
		}
	}
	return renamed, nil
}
