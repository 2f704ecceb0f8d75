package capi_test

import (
	"fmt"

	"github.com/puretrt/puretrt/capi"
)

// A program can report the native code that it embeds.
func ExampleImage() {
	if shim := capi.Image(); shim == nil {
		fmt.Println("This build has no shim, and so cannot run models.")
	} else {
		fmt.Println("The shim is a shared library of", len(shim), "bytes.")
	}
}
