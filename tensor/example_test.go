package tensor_test

import (
	"fmt"
	"log"

	"github.com/puretrt/puretrt/tensor"
)

func Example() {
	inputs := tensor.Map{"x": tensor.Of([]float32{1, 2, 3, 4, 5, 6}, 2, 3)}
	x, err := tensor.Data[float32](inputs["x"])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(inputs["x"], x)
	// Output: float32[2 3] [1 2 3 4 5 6]
}

func ExampleConvert() {
	halves := make([]tensor.Float16, 2)
	if err := tensor.Convert(tensor.Of(halves, 2), tensor.Of([]float32{0.5, 2049}, 2)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(halves)
	fmt.Println(tensor.Convert(tensor.Zeros(tensor.TypeInt32, 2), tensor.Of([]int64{7, 1 << 40}, 2)))
	// Output:
	// [0.5 2048]
	// element 1 is 1099511627776, which does not fit int32
}
