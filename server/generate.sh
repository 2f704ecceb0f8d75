#!/bin/sh
# Regenerates the Go code of the .proto files. Needs protoc, protoc-gen-go and protoc-gen-go-grpc in PATH.
set -eu
cd "$(dirname "$0")"
protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. inference/inference.proto
protoc --go_out=paths=source_relative:. internal/config/config.proto

# A second registration of the package "inference" in the global registries would panic at
# start-up in a program that also links Triton's or KServe's stubs. See inference/doc.go.
file=inference/inference.pb.go
sed -e 's/File: protoimpl.DescBuilder{/TypeRegistry: privateTypes,\n&\nFileRegistry: privateFiles,/' $file | gofmt >$file.new
mv $file.new $file
grep -q privateFiles $file
