// Package trt runs TensorRT plans. Most programs want package session, which
// builds on this one and also takes ONNX models.
//
// [Open] picks a [Library]. Its [Runtime] loads a plan as an [Engine], whose
// [ExecutionContext] runs through [Bindings].
//
// # Ownership
//
// Every object has a Close, which is repeatable and waits for work in flight.
// Objects close in any order: each keeps alive what it was made from, and the
// streams and memory that it was given. After Close, methods return [ErrClosed].
//
// # Concurrency
//
// Libraries, runtimes and engines are safe for concurrent use. An execution
// context and its bindings serve one goroutine at a time, which may be any
// goroutine on any thread.
package trt

import "github.com/puretrt/puretrt/internal/native"

type owned = native.Owned
