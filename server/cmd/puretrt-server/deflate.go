package main

import (
	"compress/zlib"
	"io"
	"sync"
)

// deflate is gRPC's encoding of that name, which grpc-go lacks. As in HTTP, it is the zlib format.
type deflate struct {
	writers sync.Pool // A new one allocates a megabyte.
}

func (*deflate) Name() string { return "deflate" }

func (*deflate) Decompress(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) }

func (d *deflate) Compress(w io.Writer) (io.WriteCloser, error) {
	if z, ok := d.writers.Get().(*deflateWriter); ok {
		z.Reset(w)
		return z, nil
	}
	return &deflateWriter{zlib.NewWriter(w), &d.writers}, nil
}

type deflateWriter struct {
	*zlib.Writer
	pool *sync.Pool
}

func (z *deflateWriter) Close() error {
	defer z.pool.Put(z)
	return z.Writer.Close()
}
