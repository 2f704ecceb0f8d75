package main

import (
	"fmt"
	"slices"
	"strings"
)

// goTypes has the Go type of each kind that internal/native can pass.
var goTypes = map[string]string{
	"void": "native.Void", "bool": "bool", "i32": "int32", "u32": "uint32", "i64": "int64", "int": "native.Int", "f32": "float32",
	"str": "string", "ptr": "native.Ptr", "dims": "native.Dims", "weights": "native.Weights",
}

// methodCode declares the methods that the source uses.
func (t *tables) methodCode(s *source) string {
	var declarations strings.Builder
	for _, m := range t.methods {
		if !s.uses(m.variable()) {
			continue
		}
		var types []string
		for _, kind := range m.kinds {
			types = append(types, goTypes[kind])
		}
		fmt.Fprintf(&declarations, "%s = native.Method%d[%s](%q, %q)\n", m.variable(), len(types)-1, strings.Join(types, ", "), m.class, m.name)
	}
	return fmt.Sprintf("import \"github.com/puretrt/puretrt/internal/native\"\n\nvar (\n%s)\n", &declarations)
}

// hasOptions reports whether the method's class is an attention or a kind of layer, whose setters are fields of its options.
func (t *tables) hasOptions(m *method) bool {
	return m.class == "VAttention" || slices.ContainsFunc(t.enums["LayerType"], func(name string) bool {
		return strings.EqualFold(strings.ReplaceAll(name, "_", ""), m.subject())
	})
}
