package loader_test

import (
	"fmt"

	"github.com/puretrt/puretrt/loader"
)

// List the copies of TensorRT on this machine, best first, without loading any.
func ExampleFind() {
	search := loader.Find(loader.TensorRT)
	if len(search.Found) == 0 {
		fmt.Println(search.Err("TensorRT")) // names every folder tried
	}
	for _, file := range search.Found {
		fmt.Println(file.Line, file.Flavor, file.Path, file.Source)
	}
}
