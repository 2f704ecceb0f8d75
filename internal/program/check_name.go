package program

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
)

// A plan carries the host's checks in the name of its network, which TensorRT stores and makes no other use of.
// So they cost a run nothing on the GPU, and other programs run the plan as if they were not there.
// The name is namePrefix, and then a [namedChecks] as JSON, deflated, in base64.
const (
	namePrefix = "puretrt.checks:"
	// maxName is the longest name that TensorRT takes.
	maxName = 4095
)

type namedChecks struct {
	// Inputs has the names behind the formulas' positions, since an engine need not keep the model's order.
	Inputs []string `json:"inputs"`
	Checks []Check  `json:"checks"`
}

// ErrTooManyChecks is the error of [NameWithChecks] for checks that no name can hold.
var ErrTooManyChecks = errors.New("a plan has no room for all the checks of this model's inputs")

// NameWithChecks returns the name for a network that carries the checks. If they are many, it leaves out their nodes' names.
func NameWithChecks(inputs Signature, checks []Check) (string, error) {
	stored := namedChecks{Inputs: make([]string, len(inputs)), Checks: slices.Clone(checks)}
	for i, in := range inputs {
		stored.Inputs[i] = in.Name
	}
	name, err := stored.name()
	if len(name) <= maxName {
		return name, err
	}
	for i := range stored.Checks {
		stored.Checks[i].Node = "a node"
	}
	name, err = stored.name()
	if len(name) > maxName {
		return "", ErrTooManyChecks
	}
	return name, err
}

func (n namedChecks) name() (string, error) {
	var packed bytes.Buffer
	w, err := flate.NewWriter(&packed, flate.BestCompression)
	if err != nil {
		return "", err
	}
	err = errors.Join(json.NewEncoder(w).Encode(n), w.Close())
	return namePrefix + base64.StdEncoding.EncodeToString(packed.Bytes()), err
}

// ChecksInName returns the checks that an engine's name carries, for the engine's inputs. Any other name has none.
func ChecksInName(name string, inputs Signature) ([]Check, error) {
	text, ok := strings.CutPrefix(name, namePrefix)
	if !ok {
		return nil, nil
	}
	var stored namedChecks
	data, err := io.ReadAll(flate.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text))))
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	if err != nil {
		return nil, fmt.Errorf("the checks in the plan's name cannot be read: %w: build the plan again", err)
	}
	var renumber func(f *onnx.Formula)
	renumber = func(f *onnx.Formula) {
		if f.ReadsInput() && f.Input >= 0 && f.Input < len(stored.Inputs) {
			f.Input = inputs.Index(stored.Inputs[f.Input])
		}
		for i := range f.Args {
			renumber(&f.Args[i])
		}
	}
	for i := range stored.Checks {
		c := &stored.Checks[i]
		renumber(&c.Low)
		renumber(&c.High)
		renumber(&c.Size)
		for k, input := range c.Inputs {
			if input >= 0 && input < len(stored.Inputs) {
				c.Inputs[k] = inputs.Index(stored.Inputs[input])
			}
		}
		// TensorRT may have dropped an input.
		c.Inputs = slices.DeleteFunc(c.Inputs, func(input int) bool { return input < 0 || input >= len(inputs) })
	}
	return stored.Checks, nil
}
