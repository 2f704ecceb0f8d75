package builder

import (
	"context"
	"errors"
	"fmt"
	"unsafe"

	"github.com/puretrt/puretrt/internal/native"
)

var (
	parserSupports      = native.Method4[bool, unsafe.Pointer, uint64, unsafe.Pointer, string]("IParser", "supportsModel")
	parserSupportsV2    = native.Method3[bool, unsafe.Pointer, uint64, string]("IParser", "supportsModelV2")
	parserSubgraphs     = native.Method0[int64]("IParser", "getNbSubgraphs")
	parserSubgraphNodes = native.Method2[native.Ptr, int64, native.Ptr]("IParser", "getSubgraphNodes")
)

// Support says how much of a model the parser accepts.
type Support struct {
	// Supported says that the whole model parses, which does not promise that it builds.
	Supported bool `json:"supported"`
	// Groups are runs of nodes, by their place in the graph, that might parse as
	// models of their own. They are proposals: ask about each again.
	Groups [][]int     `json:"groups"`
	Errors []NodeError `json:"errors"`
}

// Supports asks the parser about a model, and keeps its complaints out of the
// log. opts may be nil. An error means that the question could not be asked.
func (b *Builder) Supports(model []byte, opts *ParseOptions) (Support, error) {
	return b.supports(model, orZero(opts), askV2)
}

// question is one of the parser's ways to tell what it supports.
type question func(c *native.Call, parser native.Ptr, s *source) (supported bool, groups [][]int)

func (b *Builder) supports(model []byte, o ParseOptions, ask question) (answer Support, err error) {
	const op = "ask the parser about the model"
	s, err := checkModel(model, o.Dir, "")
	if err != nil {
		return Support{}, fmt.Errorf("%s: %w", op, err)
	}
	if refused := b.crashingNodes(s); refused != nil {
		return Support{Errors: refused}, nil
	}
	err = b.do(context.Background(), op, func(c *native.Call, h *native.Handle) error {
		network, parser, err := b.newParser(c.Quiet(), h, o)
		if err != nil {
			return err
		}
		answer.Supported, answer.Groups = ask(c, parser, s)
		answer.Errors = parserErrors.read(c, parser, s)
		answer.Supported = answer.Supported && answer.Errors == nil
		return errors.Join(c.Check(true), network.Close())
	})
	if err != nil {
		return Support{}, err
	}
	return answer, nil
}

func askV2(c *native.Call, parser native.Ptr, s *source) (supported bool, groups [][]int) {
	if !parserSupportsV2.In(c.Lib()) {
		return askWithVector(c, parser, s)
	}
	supported = parserSupportsV2.Call(c, parser, native.Data(s.data), uint64(len(s.data)), s.path)
	for i := range parserSubgraphs.Call(c, parser) {
		nodes := parserSubgraphNodes.Call(c, parser, i, c.Result())
		groups = appendGroup(groups, native.Slice[int64](nodes, int(c.Written())))
	}
	return supported, groups
}

// vector is a std::vector, which is empty when it is all zeros.
type vector struct{ begin, end, capacity native.Ptr }

func elements[T any](v *vector) []T {
	var element T
	return native.Slice[T](v.begin, int((v.end-v.begin)/unsafe.Sizeof(element)))
}

// askWithVector has the parser fill a std::vector of pairs of node indices and a flag, and frees it.
func askWithVector(c *native.Call, parser native.Ptr, s *source) (supported bool, groups [][]int) {
	type pair struct {
		nodes vector
		_     bool
	}
	free, err := c.Lib().ParserVectorFree()
	if err != nil {
		c.Abort(err)
		return false, nil
	}
	pairs := new(vector)
	supported = parserSupports.Call(c, parser, native.Data(s.data), uint64(len(s.data)), unsafe.Pointer(pairs), s.path)
	for _, p := range elements[pair](pairs) {
		groups = appendGroup(groups, elements[int64](&p.nodes))
		free(p.nodes.begin, p.nodes.capacity)
	}
	free(pairs.begin, pairs.capacity)
	return supported, groups
}

func appendGroup(groups [][]int, nodes []int64) [][]int {
	if len(nodes) == 0 {
		return groups
	}
	group := make([]int, len(nodes))
	for i, n := range nodes {
		group[i] = int(n)
	}
	return append(groups, group)
}
