//go:build !windows

package native

// SubmitsAtOnce says that work on a stream reaches the GPU with no further call, so that a flag which it raises can be awaited.
const SubmitsAtOnce = true
