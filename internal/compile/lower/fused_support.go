package lower

import (
	"fmt"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
)

// microsoft puts a list of operators into ONNX Runtime's domain.
func microsoft(ops string) string {
	return "com.microsoft." + strings.Join(strings.Fields(ops), " com.microsoft.")
}

// A signature says which forms of a fused or quantized operator can be spelled out. ONNX Runtime
// adds operands and attributes without a new version, so any that is not listed rules a node out.
type signature struct {
	// operands has a letter for each: "f" for one of a known float type, "r" for
	// another required one, "o" for an optional one, and "-" for one that must be left out.
	// The last letter of a list that ends in "*" repeats.
	operands   string
	outputs    int
	attributes string
	check      rule // may be nil
}

const (
	unknownRank    = "the rank of an operand is not known"
	convAttributes = "auto_pad dilations group kernel_shape pads strides"
	// attentionAttributes are those of every attention but GroupQueryAttention.
	attentionAttributes = "mask_filter_value num_heads scale unidirectional"
)

var signatures = map[string]signature{
	"ConvInteger":                         {"rroo", 1, convAttributes, checkIntegerProduct},
	"DynamicQuantizeLinear":               {"f", 3, "", nil},
	"MatMulInteger":                       {"rroo", 1, "", checkIntegerProduct},
	"QLinearConv":                         {"rfrrfrfro", 1, convAttributes, checkBytes(0, 3)},
	"QLinearMatMul":                       {"rfrrfrfr", 1, "", checkBytes(0, 3)},
	microsoft("DynamicQuantizeMatMul"):    {"frfoo", 1, "", checkBytes(1, 1)},
	microsoft("GatherBlockQuantized"):     {"rrfo", 1, "bits block_size gather_axis quantize_axis", checkQuantizedGather},
	microsoft("MatMulIntegerToFloat"):     {"rrffooo", 1, "", checkBytes(0, 1)},
	microsoft("MatMulNBits"):              {"rrfooo", 1, "K N accuracy_level bits block_size weight_prepacked", checkMatMulNBits},
	microsoft("QGemm"):                    {"rforfoooo", 1, "alpha transA transB", checkBytes(0, 3)},
	microsoft("QLinearAdd"):               {"rforfofo", 1, "", checkQuantizedOperator},
	microsoft("QLinearAveragePool"):       {"rfofo", 1, "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides", checkQuantizedOperator},
	microsoft("QLinearConcat"):            {"frr*", 1, "axis", checkQuantizedOperator},
	microsoft("QLinearGlobalAveragePool"): {"rfofo", 1, "channels_last", checkQuantizedOperator},
	microsoft("QLinearLeakyRelu"):         {"rfofo", 1, "alpha", checkQuantizedOperator},
	microsoft("QLinearMul"):               {"rforfofo", 1, "", checkQuantizedOperator},
	microsoft("QLinearSigmoid"):           {"rfofo", 1, "", checkQuantizedOperator},
	microsoft("QLinearSoftmax"):           {"rfofo", 1, "axis opset", checkQuantizedOperator},
	microsoft("QLinearWhere"):             {"rrforfofo", 1, "", checkQuantizedOperator},

	"SimplifiedLayerNormalization":                {"ff", 2, "axis epsilon stash_type", when(unknownRank, func(n node) bool { return n.axesFrom(n.AttrInt("axis", -1)) == nil })},
	microsoft("Attention"):                        {"rfoooo-", 2, attentionAttributes + " do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim", checkSelfAttention(3)},
	microsoft("BiasGelu"):                         {"fr", 1, "", nil},
	microsoft("BiasSplitGelu"):                    {"fr", 1, "", when("the size of its bias is not known", func(n node) bool { return n.dim(1, 0) < 0 })},
	microsoft("EmbedLayerNormalization"):          {"rofrorroo", 3, "epsilon mask_index_type", nil},
	microsoft("FastGelu"):                         {"fo", 1, "", nil},
	microsoft("FusedConv"):                        {"froo", 1, convAttributes + " activation activation_params", checkFusedActivation},
	microsoft("FusedGemm"):                        {"fro", 1, "activation activation_alpha activation_beta activation_gamma alpha beta transA transB", checkFusedActivation},
	microsoft("FusedMatMul"):                      {"fr", 1, "alpha transA transB transBatchA transBatchB", checkFusedMatMul},
	microsoft("Gelu"):                             {"f", 1, "", nil},
	microsoft("GroupQueryAttention"):              {"foooorrooooo--oo", 3, groupQueryAttributes, checkGroupQueryAttention},
	microsoft("MultiHeadAttention"):               {"fooooooo", 3, attentionAttributes, checkMultiHeadAttention},
	microsoft("QAttention"):                       {"rrfffoooo", 2, attentionAttributes + " do_rotary past_present_share_buffer", checkSelfAttention(5)},
	microsoft("QEmbedLayerNormalization"):         {"rorrorroffoffrrorr", 2, "epsilon", when("its segment table has no scale", func(n node) bool { return n.given(4) && (!n.given(10) || !n.given(15)) })},
	microsoft("QuickGelu"):                        {"f", 1, "alpha", nil},
	microsoft("RotaryEmbedding"):                  {"rrrr", 1, "interleaved is_packed_batching num_heads rotary_embedding_dim scale", checkFusedRotaryEmbedding},
	microsoft("SkipLayerNormalization"):           {"frroo", 4, "epsilon", nil},
	microsoft("SkipSimplifiedLayerNormalization"): {"frfo", 4, "epsilon", nil},
}

// unsupportedForm says why a node of an operator with a signature cannot be spelled out, or returns "".
func unsupportedForm(n node) string {
	s, listed := signatures[n.Op()]
	if !listed || n.isPlugin() || n.GetOpType() == "Gelu" && n.target.claims("Gelu") {
		return ""
	}
	const prefix = "TensorRT lacks this operator, and "
	letters, repeats := strings.CutSuffix(s.operands, "*")
	for i := range max(len(n.In), len(letters)) {
		letter := at([]byte(letters), i, '-')
		switch {
		case repeats && i >= len(letters):
		case letter == '-' && n.given(i):
			return fmt.Sprintf(prefix+"its input %q has no standard form", n.input(i))
		case (letter == 'f' || letter == 'r') && !n.given(i):
			return fmt.Sprintf(prefix+"its input %d is missing", i)
		case letter == 'f' && !n.isFloat(i):
			return fmt.Sprintf(prefix+"%q is not known to be of a float type", n.input(i))
		}
	}
	for i := s.outputs; i < len(n.Out); i++ {
		if n.used(i) {
			return fmt.Sprintf(prefix+"its output %q has no standard form", n.Output[i])
		}
	}
	for _, a := range n.Attribute {
		if !slices.Contains(strings.Fields(s.attributes), a.GetName()) {
			return fmt.Sprintf(prefix+"its attribute %q has no standard form", a.GetName())
		}
	}
	switch {
	case n.Result(0) == nil:
		return prefix + "it has no first output"
	case n.opset() < 10 || n.opset() < 11 && !n.IsStandard():
		return prefix + "the model's opset is too old to spell it out: export at opset 11 or later"
	case s.check != nil && s.check(n) != "":
		return prefix + s.check(n)
	}
	return ""
}

// supported applies a rewrite to the nodes that fit their signature.
func supported(apply func(node) []*onnx.NodeProto) func(node) []*onnx.NodeProto {
	return func(n node) []*onnx.NodeProto {
		if unsupportedForm(n) != "" {
			return nil
		}
		return apply(n)
	}
}
