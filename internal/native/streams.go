package native

import "sync"

// Streams maps the cudaStream_t of each open cuda.Stream to a weak pointer to it, so that
// an address given as text is never handed to CUDA unless it is known to be a stream.
var Streams sync.Map
