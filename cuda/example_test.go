package cuda_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/puretrt/puretrt/cuda"
)

func ExampleDevices() {
	devices, err := cuda.Devices()
	if errors.Is(err, cuda.ErrNoGPU) {
		fmt.Println("running without a GPU:", err)
		return
	} else if err != nil {
		log.Fatal(err)
	}
	for _, device := range devices {
		p, err := device.Properties()
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d: %s, %d MiB\n", device, p.Name, p.Memory>>20)
	}
}

// Upload from pinned memory, which leaves the CPU free until it waits.
//
//nolint:errcheck // The deferred calls to Close.
func ExampleStream_Copy() {
	const gpu, size = cuda.Device(0), 1 << 20
	stream, err := gpu.NewStream()
	if err != nil {
		log.Fatal(err)
	}
	defer stream.Close()
	pinned, err := gpu.AllocatePinned(size)
	if err != nil {
		log.Fatal(err)
	}
	defer pinned.Close()
	onGPU, err := gpu.Allocate(size)
	if err != nil {
		log.Fatal(err)
	}
	defer onGPU.Close()

	n := copy(pinned.Host(), "some pixels")
	if err := stream.Copy(onGPU, pinned, int64(n)); err != nil {
		log.Fatal(err)
	}
	if err := stream.Synchronize(); err != nil {
		log.Fatal(err)
	}
}
