package builder

import (
	"testing"

	"github.com/stretchr/testify/assert"
	must "github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
)

// A kind of layer whose class is not found by its name would silently have no settings.
func TestEveryKindOfLayerHasItsClass(t *testing.T) {
	for _, release := range abi.Releases() {
		table, err := abi.Resolve(release, false)
		must.NoError(t, err)
		for value := range 100 {
			if name, ok := table.EnumName("LayerType", value); ok {
				assert.NotEmpty(t, layerClass(table, LayerType(name[1:])), "%s in %v", name, release)
			}
		}
	}
}
