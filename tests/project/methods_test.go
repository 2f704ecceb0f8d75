package project_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	_ "github.com/puretrt/puretrt/trt/builder" // With trt, it declares every method that we call.
)

// A misspelt name or signature would otherwise pass for a feature that the loaded release lacks.
func TestDeclaredMethodsAreInTheTables(t *testing.T) {
	require.Greater(t, len(native.Declared()), 100)
	var tables []*abi.Table
	for _, v := range abi.Releases() {
		table, err := abi.Resolve(v, false)
		require.NoError(t, err)
		tables = append(tables, table)
	}
	for _, m := range native.Declared() {
		assert.True(t, slices.ContainsFunc(tables, m.InTable), "no release has %v", m)
		// One mark for each release of a line, oldest first.
		marks := map[abi.Line]string{}
		for _, table := range tables {
			marks[table.Version().Line] += map[bool]string{true: "x", false: "."}[m.InTable(table)]
		}
		for line, present := range marks {
			assert.NotContains(t, strings.Trim(present, "."), ".", "%v comes and goes on line %s: %s", m, line, present)
		}
	}
}
