package abi

// SupportsGPU reports whether the release is known to run on a GPU of the given
// compute capability, going by NVIDIA's support matrices. It serves to choose
// among installed libraries and to explain a failure, never to refuse.
func (v Version) SupportsGPU(major, minor int) bool {
	capability := major*10 + minor
	switch {
	case v.Line == LineRTX:
		// The data-centre chips from Hopper on (9.x to 11.x) are left out.
		return capability >= 75 && (major < 9 || major >= 12)
	case v.Line == Line8:
		return capability <= 90
	case v.Line == Line10 && v.Minor < 5:
		return capability >= 70 && capability <= 90
	case v.Line == Line10 && v.Minor < 8:
		return capability >= 75 && capability <= 90
	}
	return capability >= 75
}
