package npy_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tensor/npy"
)

func Example() {
	var file bytes.Buffer
	if err := npy.Write(&file, tensor.Of([]float32{1, 2, 3, 4, 5, 6}, 2, 3)); err != nil {
		log.Fatal(err)
	}
	t, err := npy.Read(&file)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(t)
	// Output: float32[2 3]
}
