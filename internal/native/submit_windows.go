package native

// SubmitsAtOnce is false, since Windows' display driver model may hold a stream's work back until CUDA is asked about it.
const SubmitsAtOnce = false
