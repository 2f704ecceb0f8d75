// A stand-in for NVIDIA's Windows driver on a machine with no GPU. It has what TensorRT-RTX imports, which is enough to build plans.
#define NO_DEVICE(name) __declspec(dllexport) int name(void) { return 100; }

NO_DEVICE(cuCtxGetCurrent) NO_DEVICE(cuCtxGetDevice) NO_DEVICE(cuCtxPopCurrent_v2) NO_DEVICE(cuCtxPushCurrent_v2)
NO_DEVICE(cuDeviceGetAttribute) NO_DEVICE(cuFuncGetAttribute) NO_DEVICE(cuFuncSetAttribute) NO_DEVICE(cuGetErrorString)
NO_DEVICE(cuLaunchKernel) NO_DEVICE(cuMemAlloc_v2) NO_DEVICE(cuMemFree_v2) NO_DEVICE(cuMemcpyAsync) NO_DEVICE(cuMemcpyDtoH_v2)
NO_DEVICE(cuMemcpyHtoD_v2) NO_DEVICE(cuMemsetD8Async) NO_DEVICE(cuModuleGetFunction) NO_DEVICE(cuModuleLoadDataEx)
NO_DEVICE(cuModuleUnload) NO_DEVICE(cuStreamDestroy_v2) NO_DEVICE(cuStreamSynchronize)

int DllMainCRTStartup(void) { return 1; }
