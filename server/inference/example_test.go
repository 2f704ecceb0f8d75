package inference_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/puretrt/puretrt/server/inference"
)

// Run a model on a server.
func Example() {
	conn, err := grpc.NewClient("127.0.0.1:8001", grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close() //nolint:errcheck // An example.

	response, err := inference.NewGRPCInferenceServiceClient(conn).ModelInfer(context.Background(), &inference.ModelInferRequest{
		ModelName: "mlp",
		Inputs: []*inference.ModelInferRequest_InferInputTensor{{
			Name: "x", Datatype: "FP32", Shape: []int64{1, 64},
			Contents: &inference.InferTensorContents{Fp32Contents: make([]float32, 64)},
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	raw := response.RawOutputContents[0]
	y := make([]float32, len(raw)/4)
	if _, err := binary.Decode(raw, binary.LittleEndian, y); err != nil {
		log.Fatal(err)
	}
	fmt.Println(response.Outputs[0].Name, response.Outputs[0].Shape, y)
}
