package trt

import (
	"errors"
	"fmt"
	"io"
	"os"
	"unsafe"

	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/loader"
)

var (
	runtimeDeserialize = native.Method2[native.Ptr, unsafe.Pointer, uint64]("VRuntime", "deserializeCudaEngine")
	// Line 8 also takes a plugin factory, which must be null.
	runtimeDeserializeWithFactory = native.Method3[native.Ptr, unsafe.Pointer, uint64, native.Ptr]("VRuntime", "deserializeCudaEngine")
)

// Load makes an engine of a plan in memory, which is not needed afterwards. The plan may
// follow Ultralytics' metadata. If it does not fit the runtime, the error wraps a
// [*PlanError]; if it is damaged, the error matches [ErrCorrupt].
func (r *Runtime) Load(plan []byte) (*Engine, error) {
	return r.load("load plan", func() (source, error) {
		info, err := files.IdentifyBytes(plan)
		return source{Info: info, data: plan}, err
	})
}

// LoadFile is Load for a file, which is streamed where TensorRT allows. The engine does not
// depend on the file afterwards. A file that is written to during the call gives [ErrCorrupt].
func (r *Runtime) LoadFile(path string) (*Engine, error) {
	op := "load plan " + path
	f, err := files.Open(path)
	if err != nil {
		return nil, fmt.Errorf("load plan: %w", err)
	}
	defer func() { _ = f.Close() }()
	return r.load(op, func() (source, error) { return sourceOf(f) })
}

// LoadReader is Load for all that is left of a reader. Where TensorRT can take
// the plan as a stream it does; otherwise the plan is held once, until the call returns.
// A reader that is also an [io.ReaderAt] and an [io.Seeker] streams on more releases.
func (r *Runtime) LoadReader(plan io.Reader) (*Engine, error) {
	return r.load("load plan", func() (source, error) { return sourceOf(plan) })
}

// source is a plan in one of three forms.
type source struct {
	files.Info
	data   []byte            // with any metadata
	random *io.SectionReader // without
	stream io.Reader         // without
}

func sourceOf(r io.Reader) (s source, err error) {
	if r == nil {
		return s, errors.New("the reader is nil")
	}
	random, ok := r.(interface {
		io.ReaderAt
		io.Seeker
	})
	if f, isFile := r.(*os.File); isFile {
		stat, err := f.Stat()
		if err != nil {
			return s, err
		}
		random, ok = unchangedFile{f, stat}, stat.Mode().IsRegular()
	}
	if !ok {
		info, stream, err := files.IdentifyStream(r)
		return source{Info: info, stream: stream}, err
	}
	start, err := random.Seek(0, io.SeekCurrent)
	if err != nil {
		return s, err
	}
	end, err := random.Seek(0, io.SeekEnd)
	if err != nil {
		return s, err
	}
	s.Info, err = files.Identify(io.NewSectionReader(random, start, end-start), end-start)
	s.random = io.NewSectionReader(random, start+s.Offset, s.Size)
	return s, err
}

// unchangedFile fails every read once the file has been written to, so that TensorRT is never
// given parts of two plans. The file is not mapped, since its truncation would then end the process.
type unchangedFile struct {
	*os.File
	opened os.FileInfo
}

func (f unchangedFile) ReadAt(p []byte, offset int64) (int, error) {
	n, readErr := f.File.ReadAt(p, offset)
	now, err := f.Stat()
	if err != nil {
		return 0, err
	}
	if now.Size() != f.opened.Size() || !now.ModTime().Equal(f.opened.ModTime()) {
		return 0, fmt.Errorf("%w: the file was written to while it was being read: load it again", ErrCorrupt)
	}
	return n, readErr
}

// inMemory gives the whole plan, until free is called.
func (s source) inMemory() (plan []byte, free func(), err error) {
	if s.data != nil {
		return s.data[s.Offset:][:s.Size], func() {}, nil
	}
	from := s.stream
	if from == nil {
		from = io.NewSectionReader(s.random, 0, s.Size)
	}
	if s.Size < 0 {
		plan, err = io.ReadAll(from)
		return plan, func() {}, err
	}
	plan, release, err := files.Allocate(s.Size)
	if err != nil {
		// Reading on tells a header that lies from a plan that is too large.
		if damage := drain(from); damage != nil {
			return nil, nil, damage
		}
		return nil, nil, fmt.Errorf("no memory for the plan's %d bytes: %w", s.Size, err)
	}
	free = func() { _ = release() }
	_, err = fill(from, plan)
	if err == nil {
		err = drain(from)
	}
	if err != nil {
		free()
	}
	return plan, free, err
}

// fill reads all that is asked for unless the plan ends where it should. io.ReadFull
// would drop an error that comes with the last bytes, and take any early end for a fault.
func fill(from io.Reader, to []byte) (n int, err error) {
	for n < len(to) && err == nil {
		var got int
		got, err = from.Read(to[n:])
		n += got
	}
	if err != io.EOF { //nolint:errorlint // only the bare value means the end
		return n, err
	}
	// A stream checks its own length.
	if section, ok := from.(*io.SectionReader); ok {
		if at, _ := section.Seek(0, io.SeekCurrent); at < section.Size() {
			return n, fmt.Errorf("%w: it ends after %d of its %d bytes: is it being written to?", ErrCorrupt, at, section.Size())
		}
	}
	return n, nil
}

// drain reads a plan's stream to its end, where a wrong length shows.
func drain(r io.Reader) error {
	_, err := io.Copy(io.Discard, r)
	return err
}

func (r *Runtime) load(op string, open func() (source, error)) (engine *Engine, err error) {
	err = native.HandleOf(r).Do(op, func(c *native.Call) error {
		s, err := open()
		if err == nil {
			err = s.Require(files.Plan)
		}
		plan := planInfo(s.Info)
		if err == nil {
			err = r.checkProduct(plan)
		}
		if err != nil {
			return c.Fail(err)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		ptr, err := r.deserialize(c, s, plan)
		if err != nil {
			return err
		}
		c.Reset()
		engine, err = r.newEngine(c, ptr)
		if err == nil {
			engine.metadata, engine.builtOn = plan.Metadata, plan.Version.Line
			engine.mayBeLean = !r.runsItself(plan)
			engine.detectStripped(c)
		}
		return err
	})
	return engine, err
}

func (r *Runtime) deserialize(c *native.Call, s source, plan PlanInfo) (native.Ptr, error) {
	h := native.HandleOf(r)
	if form := streamFormFor(c.Lib(), s); form != nil && r.runsItself(plan) {
		ptr, cause := form.deserialize(c, h, s)
		if native.Valid(ptr) {
			return ptr, nil
		}
		// A failure that nothing explains may be the stream's, so memory gets a try if it can.
		if explained, err := r.loadFailure(c, plan, cause); explained || s.random == nil {
			return 0, err
		}
		c.Reset()
	}
	data, free, err := s.inMemory()
	if err != nil {
		return 0, c.Fail(err)
	}
	defer free()
	var ptr native.Ptr
	if runtimeDeserialize.In(c.Lib()) {
		ptr = runtimeDeserialize.Call(c, h.Ptr, native.Data(data), uint64(len(data)))
	} else {
		ptr = runtimeDeserializeWithFactory.Call(c, h.Ptr, native.Data(data), uint64(len(data)), 0)
	}
	if !native.Valid(ptr) {
		_, err = r.loadFailure(c, plan, nil)
	}
	return ptr, err
}

// runsItself says that the plan cannot end up in a lean runtime, which may take no streams.
func (r *Runtime) runsItself(plan PlanInfo) bool {
	return plan.Version == r.lib.Version() && !r.options.AllowHostCode && r.options.LeanRuntime == "" && r.lib.File().Flavor == loader.Full
}
