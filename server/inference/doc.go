// Package inference has the gRPC messages and client of the Open Inference Protocol.
//
// They are kept out of protobuf's global registries, so a program may also link another
// copy of the protocol's package, such as Triton's or KServe's.
package inference

import "google.golang.org/protobuf/reflect/protoregistry"

//go:generate ../generate.sh

var (
	privateFiles = new(protoregistry.Files)
	privateTypes = new(protoregistry.Types)
)
