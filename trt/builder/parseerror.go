package builder

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/native"
)

var (
	parserErrors = declareErrorList("IParser")

	errorCode     = native.Method0[int32]("IParserError", "code")
	errorDesc     = native.Method0[string]("IParserError", "desc")
	errorNode     = native.Method0[int32]("IParserError", "node")
	errorNodeName = native.Method0[string]("IParserError", "nodeName")
	errorNodeOp   = native.Method0[string]("IParserError", "nodeOperator")
)

// ParseError says why the ONNX parser refused a model. Line 8 stops at the first node that it refuses.
type ParseError struct {
	Errors []NodeError
}

func (e *ParseError) Error() string {
	reasons := make([]string, len(e.Errors))
	for i, n := range e.Errors {
		reasons[i] = n.String()
	}
	return strings.Join(reasons, "; ")
}

// NodeError is one of the parser's complaints.
type NodeError struct {
	// Index is the node's place in its graph, or -1 if the complaint is about no node.
	Index  int    `json:"index"`
	Name   string `json:"name"`
	Op     string `json:"op"`
	Code   string `json:"code"` // such as "UNSUPPORTED_NODE"
	Reason string `json:"reason"`
}

// String gives the node, the reason and the code on one line.
func (e NodeError) String() string {
	text := fmt.Sprintf("%s (%s)", e.Reason, e.Code)
	switch {
	case e.Index < 0:
		return text
	case e.Name == "":
		return fmt.Sprintf("node %d (%s): %s", e.Index, e.Op, text)
	}
	return fmt.Sprintf("node %d %q (%s): %s", e.Index, e.Name, e.Op, text)
}

// errorList reads the errors of a parser or of a parser refitter.
type errorList struct {
	count native.Fn0[int32]
	at    native.Fn1[native.Ptr, int32]
}

func declareErrorList(class string) errorList {
	return errorList{native.Method0[int32](class, "getNbErrors"), native.Method1[native.Ptr, int32](class, "getError")}
}

func (l errorList) read(c *native.Call, parser native.Ptr, s *source) (all []NodeError) {
	for i := range l.count.Call(c, parser) {
		ptr := l.at.Call(c, parser, i)
		e := NodeError{
			Index:  max(-1, int(errorNode.Call(c, ptr))),
			Code:   c.Lib().EnumName("ParserErrorCode", errorCode.Call(c, ptr)),
			Reason: strings.Join(strings.Fields(errorDesc.Call(c, ptr)), " "),
		}
		// The parser gives the condition that it checked, which for an operator it lacks is just that.
		if e.Reason == "false" {
			e.Reason = "TensorRT does not support this operator"
		}
		if errorNodeName.In(c.Lib()) {
			e.Name, e.Op = errorNodeName.Call(c, ptr), errorNodeOp.Call(c, ptr)
		}
		if e.Index >= 0 && e.Index < len(s.nodes) && e.Op == "" {
			e.Name, e.Op = cmp.Or(e.Name, s.nodes[e.Index].GetName()), s.nodes[e.Index].GetOpType()
		}
		if !slices.Contains(all, e) {
			all = append(all, e)
		}
	}
	return all
}

// failure is the error of an operation in which the parser said no.
func (l errorList) failure(c *native.Call, parser native.Ptr, s *source) error {
	all := l.read(c, parser, s)
	if all == nil {
		return c.Fail(nil)
	}
	err := c.Fail(&ParseError{all})
	if e := (*native.Error)(nil); errors.As(err, &e) {
		// What remains is what TensorRT told the parser, which is often the true reason.
		e.Log = slices.DeleteFunc(e.Log, func(l native.LogLine) bool {
			return l.Level >= slog.LevelError && (strings.Contains(l.Text, "ModelImporter.cpp") ||
				strings.HasPrefix(l.Text, "While parsing node") || slices.ContainsFunc(all, func(n NodeError) bool { return n.Reason == l.Text }))
		})
	}
	return err
}
