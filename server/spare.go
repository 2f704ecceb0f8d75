package server

import (
	"errors"
	"sync"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/tensor"
)

// maxSpareBytes bounds the GPU memory that an ensemble keeps between requests.
const maxSpareBytes = 1 << 30

// spareTensors keeps the device tensors of an ensemble's finished requests for later ones, since to allocate or free one stalls the GPU.
type spareTensors struct {
	mu    sync.Mutex
	lists map[spareKey][]*spareTensor
	bytes int64
}

// spareKey keeps the tensors of one name together, since they have about one size.
type spareKey struct {
	device cuda.Device
	name   string
}

type spareTensor struct {
	*cuda.Tensor
	key   spareKey
	bytes int64 // the most that it has held
}

func (s *spareTensors) get(device cuda.Device, name string) (*spareTensor, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := spareKey{device, name}
	if list := s.lists[key]; len(list) > 0 {
		t := list[len(list)-1]
		s.lists[key], s.bytes = list[:len(list)-1], s.bytes-t.bytes
		return t, nil
	}
	t, err := device.NewTensor(tensor.TypeUint8, 0)
	return &spareTensor{Tensor: t, key: key}, err
}

func (s *spareTensors) put(tensors []*spareTensor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lists == nil {
		s.lists = map[spareKey][]*spareTensor{}
	}
	for _, t := range tensors {
		size, _ := tensor.ByteSize(t.DataType(), t.Shape())
		t.bytes = max(t.bytes, size)
		if s.bytes+t.bytes > maxSpareBytes {
			_ = t.Close() // It fails only after a fatal CUDA error, which the pools report.
			continue
		}
		s.lists[t.key], s.bytes = append(s.lists[t.key], t), s.bytes+t.bytes
	}
}

func (s *spareTensors) close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, list := range s.lists {
		for _, t := range list {
			err = errors.Join(err, t.Close())
		}
	}
	s.lists, s.bytes = nil, 0
	return err
}
