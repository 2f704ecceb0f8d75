// Package epcontext reads and writes ONNX Runtime's EPContext models: ONNX
// files in which a node stands for a built engine. It calls no native code.
package epcontext

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
)

const (
	op     = "EPContext"
	domain = "com.microsoft"
	// digestPrefix tells our notes from another producer's free text.
	digestPrefix = "weights="
	// optionsPrefix starts the node's doc string, since ONNX Runtime refuses an attribute that it does not know.
	optionsPrefix  = "options="
	strippedSuffix = ".stripped.engine"
)

// The producers whose engines are TensorRT plans.
const (
	SourceTensorRT = "TensorrtExecutionProvider"
	SourceRTX      = "NvTensorRTRTXExecutionProvider"
)

// Engine is what one EPContext node says. Of an engine that was read, exactly
// one of Plan and Path is set.
type Engine struct {
	Name string // of the partition, or failing that of the node
	Plan []byte // an embedded plan; shares the model's memory
	Path string // with forward slashes, relative to the context model's folder
	// Stripped means that the plan has no weights and must be refitted. Read
	// learns it from the file's name, so for an embedded plan only the
	// caller's option can tell.
	Stripped bool

	Hardware   string // compute capability, as "90" or "80+"
	ModelFile  string // the original model, for refitting
	Source     string // SourceTensorRT, SourceRTX, or empty for the first
	SDKVersion string // of the TensorRT that built the plan
	Digest     string // of the weights it was built with; empty in other producers' files
	// Options are those of its build, by key; nil in other producers' files.
	Options map[string]string
}

// Is reports whether n is an EPContext node, of whatever producer.
func Is(n *onnx.NodeProto) bool { return n.GetOpType() == op && n.GetDomain() == domain }

// Has reports whether the main graph has an EPContext node.
func Has(m *onnx.Model) bool { return slices.ContainsFunc(m.GetGraph().GetNode(), Is) }

// Engines reads the main graph's EPContext nodes, in order: one for the whole
// graph, or one for each partition.
func Engines(m *onnx.Model) ([]Engine, error) {
	var engines []Engine
	for _, n := range m.GetGraph().GetNode() {
		if Is(n) {
			e, err := Read(n)
			if err != nil {
				return nil, err
			}
			engines = append(engines, e)
		}
	}
	return engines, nil
}

// Read decodes an EPContext node. It opens no file.
func Read(n *onnx.NodeProto) (Engine, error) {
	fail := func(format string, args ...any) (Engine, error) {
		return Engine{}, fmt.Errorf("%s: %w", n.Describe(), fmt.Errorf(format, args...))
	}
	if !Is(n) {
		return fail("it is not a %s.%s node", domain, op)
	}
	e := Engine{
		Name:       cmp.Or(n.AttrString("partition_name", ""), n.GetName()),
		Hardware:   n.AttrString("hardware_architecture", ""),
		ModelFile:  n.AttrString("onnx_model_filename", ""),
		Source:     n.AttrString("source", ""),
		SDKVersion: n.AttrString("ep_sdk_version", ""),
	}
	if digest, ok := strings.CutPrefix(n.AttrString("notes", ""), digestPrefix); ok {
		e.Digest = digest
	}
	if options, ok := strings.CutPrefix(n.GetDocString(), optionsPrefix); ok && json.Unmarshal([]byte(options), &e.Options) != nil {
		e.Options = nil
	}
	if e.Source != "" && e.Source != SourceTensorRT && e.Source != SourceRTX {
		return fail("it was made by %q and holds no TensorRT engine: open the original model instead", e.Source)
	}
	context := n.Attr("ep_cache_context").GetS()
	if len(context) == 0 {
		return fail("its ep_cache_context is empty, so it has no engine: dump the context model again")
	}
	// The schema's default is 1, unlike that of the option.
	switch mode := n.AttrInt("embed_mode", 1); mode {
	case 1:
		e.Plan = context
	case 0:
		path, err := localPath(string(context))
		if err != nil {
			return fail("its engine path %w: dump the context model again, with a relative trt_engine_cache_path", err)
		}
		e.Path, e.Stripped = path, strings.HasSuffix(strings.TrimSuffix(path, EncryptedSuffix), strippedSuffix)
	default:
		return fail("its embed_mode is %d, and only 0 and 1 exist", mode)
	}
	return e, nil
}

// NewNode makes the node that stands for a partition. It refers to e.Path if
// that is set, and otherwise embeds e.Plan.
func NewNode(e Engine, partition *onnx.Model) (*onnx.NodeProto, error) {
	mode, context := int64(1), e.Plan
	if e.Path != "" {
		path, err := localPath(e.Path)
		if err != nil {
			return nil, fmt.Errorf("engine %q: its path %w", e.Name, err)
		}
		mode, context = 0, []byte(path)
	}
	var inputs, outputs []string
	for _, in := range partition.Inputs() {
		inputs = append(inputs, in.Name)
	}
	for _, out := range partition.Outputs() {
		outputs = append(outputs, out.Name)
	}
	n := onnx.NewNode(op, e.Name, inputs, outputs,
		onnx.IntAttr("embed_mode", mode),
		onnx.BytesAttr("ep_cache_context", context),
		onnx.StringAttr("source", cmp.Or(e.Source, SourceTensorRT)))
	n.Domain = new(domain)
	if e.Digest != "" {
		n.SetAttr(onnx.StringAttr("notes", digestPrefix+e.Digest))
	}
	if e.Options != nil {
		options, err := json.Marshal(e.Options)
		if err != nil {
			return nil, err
		}
		n.DocString = new(optionsPrefix + string(options))
	}
	for _, a := range [][2]string{
		{"hardware_architecture", e.Hardware},
		{"onnx_model_filename", e.ModelFile},
		{"ep_sdk_version", e.SDKVersion},
		{"partition_name", e.Name},
	} {
		if a[1] != "" {
			n.SetAttr(onnx.StringAttr(a[0], a[1]))
		}
	}
	return n, nil
}

// CheckDigest fails if the engine is known to have been built from other
// weights, since refitting with those gives undefined results.
func (e Engine) CheckDigest(digest string) error {
	if e.Digest != "" && e.Digest != digest {
		return fmt.Errorf("engine %q was built from other weights than %q now has: restore that model, or dump the context model again", e.Name, e.ModelFile)
	}
	return nil
}

func errTooLarge(size int64) error {
	return fmt.Errorf("the context model would have %d bytes or more, and ONNX files end at 2 GiB: set trt_ep_context_embed_mode to 0", size)
}
