package builder

import (
	"fmt"
	"path/filepath"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/loader"
)

// pluginHazards refuses the nodes that would make the parser abort the process.
// After parsing RoiAlign it opens the version-compatible plugin library by name,
// and throws if that is missing, as it is from some of NVIDIA's wheels.
func (b *Builder) pluginHazards(s *source) (refused []NodeError) {
	lib := native.HandleOf(b).Scope.Lib
	if s.model.OpCounts()["RoiAlign"] == 0 || !b.has(abi.FeatureVersionCompatible) || lib.Version.Line == abi.LineRTX {
		return nil
	}
	// Once it is loaded, the parser finds it without a search path.
	_, err := loader.Open(filepath.Join(filepath.Dir(lib.File.Path), "libnvinfer_vc_plugin.so."+lib.File.Line))
	if err == nil {
		return nil
	}
	for i, node := range s.nodes {
		alone := onnx.Model{ModelProto: &onnx.ModelProto{Graph: &onnx.GraphProto{Node: s.nodes[i : i+1]}}}
		if alone.OpCounts()["RoiAlign"] > 0 {
			refused = append(refused, NodeError{
				Index: i, Name: node.GetName(), Op: node.GetOpType(), Code: "UNSUPPORTED_NODE",
				Reason: fmt.Sprintf("RoiAlign needs the version-compatible plugin library beside TensorRT: %v", err),
			})
		}
	}
	return refused
}
