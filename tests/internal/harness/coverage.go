package harness

import (
	"fmt"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/loader"
)

// reportCoverage lists, for each real library, the table entries that the product
// can call and this process did not. Only a call proves a slot number.
func reportCoverage() {
	for _, lib := range native.Libraries() {
		var called int
		var missed []string
		for _, m := range native.Declared() {
			if m.In(lib) && m.Called(lib) {
				called++
			} else if name, _, _ := strings.Cut(m.String(), "("); m.In(lib) {
				missed = append(missed, name)
			}
		}
		slices.Sort(missed)
		if lib.File.Flavor != loader.Full {
			missed = slices.DeleteFunc(missed, isBuilderMethod)
		}
		fmt.Printf("table entries of %s (%s): %d called, %d not", native.Describe(lib.Version), lib.File.Flavor, called, len(missed))
		if Real() && called > len(missed) {
			fmt.Printf(": %s", strings.Join(missed, " "))
		}
		fmt.Println()
	}
}

func isBuilderMethod(name string) bool {
	class, _, _ := strings.Cut(name, "::")
	return strings.Contains(class, "Builder") || strings.Contains(class, "Parser") || strings.HasSuffix(class, "Layer") ||
		slices.Contains([]string{"VNetworkDefinition", "VTensor", "VOptimizationProfile", "VTimingCache"}, class)
}
