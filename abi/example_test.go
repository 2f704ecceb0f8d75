package abi_test

import (
	"fmt"
	"log"

	"github.com/puretrt/puretrt/abi"
)

// A library's version picks its table, which knows the release's features.
func Example() {
	for _, version := range []abi.Version{
		{Line: abi.Line8, Major: 8, Minor: 6, Patch: 1},
		{Line: abi.Line10, Major: 10, Minor: 16, Patch: 1},
	} {
		table, err := abi.Resolve(version, false)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(version, "has int64 tensors:", table.Has(abi.FeatureInt64))
	}
	// Output:
	// 8.6.1 has int64 tensors: false
	// 10.16.1 has int64 tensors: true
}
