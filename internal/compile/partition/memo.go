package partition

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// Identify returns a digest that tells apart the parts of one model. It does not
// cover weights or attributes. It is in every engine's cache key, so it must not change.
func Identify(part *onnx.Model) [sha256.Size]byte {
	var b []byte
	for _, n := range part.GetGraph().GetNode() {
		for _, name := range n.GetOutput() {
			b = append(append(b, name...), 0)
		}
	}
	for _, infos := range [][]tensor.Info{part.Inputs(), part.Outputs()} {
		b = append(b, '\n')
		for _, info := range infos {
			b = fmt.Appendf(b, "%q %d %t %v", info.Name, info.DataType, info.Shape == nil, info.Shape)
		}
	}
	return sha256.Sum256(b)
}

// Memo remembers the answers of the parser and of type inference for one model,
// library and set of options, so that splitting the model again needs neither.
// It is not safe for concurrent use.
type Memo struct {
	answers answers
	split   bool // some candidate was refused, or types were inferred
	fresh   bool // some answer was not among the stored ones
}

// answers is the JSON of a .partitions file, which follows a line with its SHA-256.
type answers struct {
	Support map[string]Support `json:"Verdicts"`
	Types   map[string]map[string]tensor.Info
	// Unbuildable is as in [Options].
	Unbuildable map[string]string `json:",omitempty"`
}

// NewMemo starts from the content of a .partitions file. It ignores one that is empty or damaged.
func NewMemo(stored []byte) *Memo {
	m := &Memo{answers: answers{map[string]Support{}, map[string]map[string]tensor.Info{}, map[string]string{}}}
	m.add(stored)
	return m
}

func checksum(body []byte) []byte { return fmt.Appendf(nil, "%x", sha256.Sum256(body)) }

func (m *Memo) add(stored []byte) {
	var a answers
	sum, body, _ := bytes.Cut(stored, []byte("\n"))
	if bytes.Equal(sum, checksum(body)) && json.Unmarshal(body, &a) == nil {
		maps.Copy(m.answers.Support, a.Support)
		maps.Copy(m.answers.Types, a.Types)
		maps.Copy(m.answers.Unbuildable, a.Unbuildable)
	}
}

// Supports wraps ask, so that it is called only for candidates with no remembered answer.
func (m *Memo) Supports(ask Supports) Supports {
	return func(ctx context.Context, candidate *onnx.Model) (Support, error) {
		support, err := recall(m, m.answers.Support, Identify(candidate), func() (Support, error) { return ask(ctx, candidate) })
		m.split = m.split || err == nil && !support.Supported
		return support, err
	}
}

// Infer wraps type inference in the same way.
func (m *Memo) Infer(infer Infer) Infer {
	return func(ctx context.Context, model *onnx.Model, names []string) (map[string]tensor.Info, error) {
		question := sha256.Sum256(fmt.Appendf(nil, "%x %q", Identify(model), names))
		types, err := recall(m, m.answers.Types, question, func() (map[string]tensor.Info, error) { return infer(ctx, model, names) })
		m.split = m.split || err == nil
		return types, err
	}
}

// recall returns the known answer to a question, or else asks for one and remembers it.
func recall[T any](m *Memo, known map[string]T, question [sha256.Size]byte, ask func() (T, error)) (T, error) {
	key := fmt.Sprintf("%x", question)
	if answer, ok := known[key]; ok {
		return answer, nil
	}
	answer, err := ask()
	if err == nil {
		known[key], m.fresh = answer, true
	}
	return answer, err
}

// NodeKey tells apart the nodes of a main graph, by their first output.
func NodeKey(n *onnx.NodeProto) string { return cmp.Or(n.GetOutput()...) }

// Unbuildable returns the remembered nodes, for [Options].
func (m *Memo) Unbuildable() map[string]string { return maps.Clone(m.answers.Unbuildable) }

// AddUnbuildable remembers a node that does not build.
func (m *Memo) AddUnbuildable(n *onnx.NodeProto, reason string) {
	m.answers.Unbuildable[NodeKey(n)], m.split, m.fresh = reason, true, true
}

// NeedsSaving reports whether there are new answers worth storing. A model that
// TensorRT takes whole needs no file, since its cached engine proves as much.
func (m *Memo) NeedsSaving() bool { return m.split && m.fresh }

// Merge returns the content of a .partitions file that has both its current answers and m's.
func (m *Memo) Merge(current []byte) ([]byte, error) {
	m.add(current)
	body, err := json.Marshal(m.answers)
	return bytes.Join([][]byte{checksum(body), body}, []byte("\n")), err
}
