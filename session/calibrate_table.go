package session

// CalibrationTable maps a tensor's name to its range: the magnitude that INT8's 127 stands for.
type CalibrationTable map[string]float32
