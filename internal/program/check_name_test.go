package program_test

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
)

// lookups returns inputs that each index a table of their own size, in nodes whose names do not compress.
func lookups(count int) (inputs program.Signature, checks []program.Check) {
	inputs = make(program.Signature, count)
	for i := range inputs {
		inputs[i].Name = fmt.Sprint("feature", i)
		checks = append(checks, program.Check{
			Kind: program.CheckIndex, Node: fmt.Sprintf("node %.8x", sha256.Sum256([]byte(inputs[i].Name))),
			Low: onnx.Formula{Op: "least", Input: i}, High: onnx.Formula{Op: "greatest", Input: i}, Size: onnx.Formula{Number: int64(i*i + 7)},
		})
	}
	return inputs, checks
}

func TestANameCarriesChecks(t *testing.T) {
	for count, keepsNodes := range map[int]bool{1: true, 80: true, 200: false} {
		inputs, checks := lookups(count)
		name, err := program.NameWithChecks(inputs, checks)
		require.NoError(t, err)
		assert.Less(t, len(name), 4096)
		read, err := program.ChecksInName(name, inputs)
		require.NoError(t, err)
		for i := range checks {
			if !keepsNodes {
				checks[i].Node = "a node"
			}
		}
		assert.Equal(t, checks, read)
	}
	_, err := program.NameWithChecks(lookups(1000))
	assert.ErrorIs(t, err, program.ErrTooManyChecks)
}

// The name is one that a plan has stored, which every later version must read.
func TestChecksInAStoredName(t *testing.T) {
	const name = "puretrt.checks:fI/BDoIwDIbvPoX5zzvAQId9FcNhbhUWyCAwopHs3Q0SjSbqqU3/L/3aGc73UxhBR5xZh2ngBOLZpigFTM2mWYAZjfMWBOc" +
		"tXyHgO8ugR9naHWsrWRmZpPsiWZa03QU0o+tBaFmPAVGgdlX9mlYD68BrMLobL4EHqRjFX1ku5UllRpncHHSWFV9lYn0NlP7UfiBvBxQxlnFzD" +
		"wAA//8="
	engineInputs := program.Signature{{Name: "feature1"}, {Name: "feature0"}}
	checks, err := program.ChecksInName(name, engineInputs)
	require.NoError(t, err)
	require.Len(t, checks, 2)
	facts := []onnx.InputFacts{{Greatest: 7}, {Greatest: 7}}
	assert.Regexp(t, `^"feature0" holds 0 to 7: node \w+ gets the index 7 for an axis of 7$`, checks[0].Failure(engineInputs, facts))
	assert.Empty(t, checks[1].Failure(engineInputs, facts))

	_, err = program.ChecksInName(name[:len(name)/2], engineInputs)
	assert.ErrorContains(t, err, "build the plan again")
	checks, err = program.ChecksInName("Unnamed Network 0", engineInputs)
	assert.NoError(t, err)
	assert.Empty(t, checks)
}

func TestACheckOfFloatsInAStoredName(t *testing.T) {
	const name = "puretrt.checks:PY1BCsMgFET3OUWZ9V80ZOcxsi0uQvypElHRSkrFu+eXQHbzmGFegwupfgrUCybHlNiA8I" +
		"UmrJbX/V807C4YKGw+LjIlhGhYeHnM7KuwjwdU6wTr3vZKxf34SrfgSaPcZt5qEYuauu7DCQ=="
	checks, err := program.ChecksInName(name, program.Signature{{Name: "x"}})
	require.NoError(t, err)
	assert.Equal(t, []program.Check{{Kind: program.CheckFloats, Node: "a Relu", Inputs: []int{0}, Refused: program.NaN | program.PlusInf}}, checks)
}
