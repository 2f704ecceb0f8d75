package trt

import (
	"os"
	"strconv"
)

func knob(name string, value int64) int64 {
	if n, err := strconv.ParseInt(os.Getenv("KNOB_"+name), 10, 64); err == nil {
		return n
	}
	return value
}
