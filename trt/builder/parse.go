package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/sharedlib"
	"github.com/puretrt/puretrt/loader"
)

var (
	parserParse     = native.Method3[bool, unsafe.Pointer, uint64, string]("IParser", "parse")
	parserSetFlag   = native.Method1[native.Void, int32]("IParser", "setFlag")
	parserClearFlag = native.Method1[native.Void, int32]("IParser", "clearFlag")
	parserDelete    = native.Method0[native.Void]("IParser", "~delete")
)

// ParseOptions are the options of [Builder.Parse], [Builder.ParseFile] and [Builder.Supports].
type ParseOptions struct {
	// Dir is the folder of the model's external weights. A model that has any
	// and is given as bytes needs it. For a file it defaults to the file's folder.
	Dir string
	// StronglyTyped computes in the types that the model states, where the
	// builder would otherwise choose among those that the Config allows. Lines 11
	// and RTX always do. Line 8 has no such mode, so there the layers are pinned to
	// their types, and the flags that those types need are set.
	StronglyTyped bool
	// PluginInstanceNorm makes InstanceNormalization the stock plugin, not
	// TensorRT's own layer. The plugin needs cuDNN, and rules out version- and
	// hardware-compatible plans. Releases before 8.6.1 have nothing else.
	PluginInstanceNorm bool
	// DLAAsymmetricQuantization accepts uint8, and zero points other than 0, in quantization for DLA.
	DLAAsymmetricQuantization bool
	// AdjustForDLA lets the parser change layers so that more of them can run on DLA.
	AdjustForDLA bool
}

// source is a model that is safe to give to NVIDIA's parser.
type source struct {
	data  []byte
	path  string // what the parser finds external weights by: it replaces the last element
	model *onnx.Model
	nodes []*onnx.NodeProto // in the order of data, which the parser's indices go by
}

// checkModel refuses what is no model, and what would crash the parser or have it read outside dir.
func checkModel(data []byte, dir, path string) (*source, error) {
	m, err := onnx.Parse(data, dir)
	if err != nil {
		return nil, err
	}
	m.Path = path
	s := &source{data: data, model: m, nodes: slices.Clone(m.Graph.Node)}
	if err := m.CheckStructure(); err != nil {
		return nil, err
	}
	if err := m.CheckExternal(); err != nil {
		return nil, err
	}
	return s, s.locateWeights()
}

// Parse turns an ONNX model into a network. opts may be nil. The model's bytes
// are not needed afterwards. If the parser refuses it, the error wraps a [*ParseError].
func (b *Builder) Parse(model []byte, opts *ParseOptions) (*Network, error) {
	return b.parse("parse the model", model, "", orZero(opts))
}

// ParseFile is [Builder.Parse] for a file.
func (b *Builder) ParseFile(path string, opts *ParseOptions) (*Network, error) {
	// A wrong file can have many gigabytes, so look before reading.
	info, err := files.IdentifyFile(path)
	if err != nil {
		return nil, err
	}
	op := "parse " + path
	if err := info.Require(files.ONNX); err != nil {
		return nil, fmt.Errorf("%s: %w", op, err)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	o := orZero(opts)
	o.Dir = cmp.Or(o.Dir, filepath.Dir(path))
	return b.parse(op, data, path, o)
}

func (b *Builder) parse(op string, data []byte, path string, o ParseOptions) (n *Network, err error) {
	s, err := checkModel(data, o.Dir, path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", op, err)
	}
	if refused := b.crashingNodes(s); refused != nil {
		return nil, fmt.Errorf("%s: %w", op, &ParseError{Errors: refused})
	}
	err = b.do(context.Background(), op, func(c *native.Call, h *native.Handle) error {
		network, parser, err := b.newParser(c, h, o)
		if err != nil {
			return err
		}
		// The parser's errors come back in a ParseError, and would only be said twice.
		b.log.demoteErrors()
		if !parserParse.Call(c, parser, native.Data(s.data), uint64(len(s.data)), s.path) {
			return errors.Join(parserErrors.failure(c, parser, s), network.Close())
		}
		// The parser can cause errors that it recovers from, as when it looks for a plugin.
		c.Reset()
		for _, in := range s.model.Inputs() {
			network.declared[in.Name] = in.DataType
		}
		// The parser can say yes to a network whose shapes TensorRT then finds invalid.
		network.describe(c)
		if !c.Failed() && network.outputs == nil {
			c.Abort(errors.New("the model has no outputs: export it again"))
		}
		if err := c.Err(); err != nil {
			return errors.Join(err, network.Close())
		}
		n = network
		return nil
	})
	return n, err
}

// newParser returns an empty network and its parser. The parser owns the
// weights, so the network keeps it to the end.
func (b *Builder) newParser(c *native.Call, h *native.Handle, o ParseOptions) (n *Network, parser native.Ptr, err error) {
	n, err = b.newNetwork(c, h, o.StronglyTyped)
	if err != nil {
		return nil, 0, err
	}
	parser = createParser(c, "createNvOnnxParser_INTERNAL", native.HandleOf(n).Ptr)
	if parser == 0 {
		return nil, 0, errors.Join(c.Fail(nil), n.Close())
	}
	n.held.parser = parser
	b.setParserFlags(c, parser, o)
	if err := c.Err(); err != nil {
		return nil, 0, errors.Join(err, n.Close())
	}
	return n, parser, nil
}

// createParser calls one of the parser library's factories, for a network or a refitter.
func createParser(c *native.Call, factory string, target native.Ptr) native.Ptr {
	lib, err := c.Lib().File.OpenParser()
	if err != nil {
		c.Abort(err)
		return 0
	}
	version, err := lib.Symbol("getNvOnnxParserVersion")
	c.Abort(err)
	return c.Create(lib, factory, target, c.Lib().Logger(), uintptr(int32(c.Func(version))))
}

func (b *Builder) setParserFlags(c *native.Call, parser native.Ptr, o ParseOptions) {
	switch {
	case !parserSetFlag.In(b.lib):
	case o.PluginInstanceNorm:
		parserClearFlag.Call(c, parser, c.Enum("OnnxParserFlag", "kNATIVE_INSTANCENORM"))
	default:
		parserSetFlag.Call(c, parser, c.Enum("OnnxParserFlag", "kNATIVE_INSTANCENORM"))
	}
	if o.DLAAsymmetricQuantization && require(c, "ParseOptions.DLAAsymmetricQuantization", abi.FeatureDLA) {
		parserSetFlag.Call(c, parser, c.Enum("OnnxParserFlag", "kENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA"))
	}
	if o.AdjustForDLA && require(c, "ParseOptions.AdjustForDLA", abi.FeatureDLA) {
		parserSetFlag.Call(c, parser, c.Enum("OnnxParserFlag", "kADJUST_FOR_DLA"))
	}
}

// require fails the operation, naming the option, unless the release has the feature.
func require(c *native.Call, option string, f abi.Feature) bool {
	err := c.Lib().Require(f)
	if err != nil {
		c.Abort(fmt.Errorf("%s: %w", option, err))
	}
	return err == nil
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

// crashingNodes lists the nodes that would make the parser abort the process.
// After parsing RoiAlign it opens the version-compatible plugin library by name,
// and throws if that is missing, as it is from some of NVIDIA's wheels.
func (b *Builder) crashingNodes(s *source) (refused []NodeError) {
	lib := b.lib
	if s.model.OpCounts()["RoiAlign"] == 0 || !b.has(abi.FeatureVersionCompatible) || lib.Version.Line == abi.LineRTX {
		return nil
	}
	// Once it is loaded, the parser finds it without a search path.
	_, err := loader.Open(filepath.Join(filepath.Dir(lib.File.Path), sharedlib.Name("nvinfer_vc_plugin", lib.File.Line)))
	if err == nil {
		return nil
	}
	for i, node := range s.nodes {
		if (&onnx.GraphProto{Node: s.nodes[i : i+1]}).HasNode(func(n *onnx.NodeProto) bool { return n.Op() == "RoiAlign" }) {
			refused = append(refused, NodeError{
				Index: i, Name: node.GetName(), Op: node.GetOpType(), Code: "UNSUPPORTED_NODE",
				Reason: fmt.Sprintf("RoiAlign needs the version-compatible plugin library beside TensorRT: %v", err),
			})
		}
	}
	return refused
}
