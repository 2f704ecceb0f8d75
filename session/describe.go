package session

import (
	"cmp"
	"strings"

	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// Description is what a file says about itself. Exactly one of Plan and Model is set.
type Description struct {
	Size  int64             `json:"size"` // of the file, in bytes
	Plan  *trt.PlanInfo     `json:"plan,omitempty"`
	Model *ModelDescription `json:"model,omitempty"`
}

// ModelDescription outlines an ONNX model.
type ModelDescription struct {
	Producer string `json:"producer,omitempty"`
	// Opsets has the version of each operator set, by domain. ONNX's own is "ai.onnx".
	Opsets  map[string]int64 `json:"opsets"`
	Inputs  []tensor.Info    `json:"inputs"`
	Outputs []tensor.Info    `json:"outputs"`
	// Operators counts the nodes of each type, those of nested graphs included.
	Operators     map[string]int    `json:"operators"`
	ExternalFiles []string          `json:"external_files,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

// Describe reads the ONNX model or plan at path, and loads no native library.
// It refuses a model that [Open] would refuse as invalid.
func Describe(path string) (*Description, error) {
	info, err := files.IdentifyFile(path)
	if err != nil {
		return nil, err
	}
	d := &Description{Size: info.Offset + info.Size}
	if info.Kind == files.Plan {
		plan, err := trt.ReadPlanInfo(path)
		if err != nil {
			return nil, err
		}
		d.Plan = &plan
		return d, nil
	}
	model, err := onnx.Load(path)
	if err != nil {
		return nil, err
	}
	if err := model.Check(); err != nil {
		return nil, err
	}
	d.Model = &ModelDescription{
		Producer:      strings.TrimSuffix(model.GetProducerName()+" "+model.GetProducerVersion(), " "),
		Opsets:        map[string]int64{},
		Inputs:        append([]tensor.Info{}, model.Inputs()...),
		Outputs:       model.Outputs(),
		Operators:     model.OpCounts(),
		ExternalFiles: model.ExternalFiles(),
		Metadata:      model.Metadata(),
	}
	for _, opset := range model.GetOpsetImport() {
		d.Model.Opsets[cmp.Or(opset.GetDomain(), "ai.onnx")] = opset.GetVersion()
	}
	return d, nil
}

// ParseTensorProto decodes one of ONNX's TensorProto files, such as the input_0.pb of a
// model's test data. The name may be empty, and the tensor may point into data.
func ParseTensorProto(data []byte) (name string, t tensor.Tensor, err error) {
	return onnx.ParseTensor(data)
}

// FallbackVersion loads ONNX Runtime, which the fallback uses, and returns its release, such as "1.32.0".
func FallbackVersion() (string, error) { return ort.Version() }

// FallbackGPUVersion is [FallbackVersion] for the ONNX Runtime whose CUDA provider [Options.FallbackGPU] uses.
func FallbackGPUVersion() (string, error) { return ort.GPUVersion() }
