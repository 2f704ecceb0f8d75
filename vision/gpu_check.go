package vision

import (
	"errors"
	"unsafe"
)

// kernelScan is the kernels' Scan.
type kernelScan struct {
	data, sections            uint64
	count, blocks, components uint32
	_                         uint32
	tables                    [6][maxCodeLength + 256]byte
}

const (
	// sectionBytes is no power of two, so that the threads of a warp read from different banks of the cache.
	sectionBytes = 260
	// Before a section the GPU reads about leadInUnits, within two bounds. Where that is too little, as
	// for about one section in a hundred, the CPU reads the section. More would slow every thread.
	leadInUnits, minLeadInBytes, maxLeadInBytes = 16, 384, 2048
	// minBytesOnGPU is about what the CPU reads in the time that one thread of the GPU takes.
	minBytesOnGPU = 128 << 10
	// maxBytesOnGPU keeps a position in bits within a uint32.
	maxBytesOnGPU = 1 << 28
)

// scanOnGPU is the scan of a simple JPEG that the GPU is reading. Its data and sections are in pinned memory.
type scanOnGPU struct {
	codedData
	job *job
}

// check begins to look for damage in the simple JPEGs, whose decoding is queued. [gpu.finishCheck] ends that.
func (g *gpu) check(jobs []*job) error {
	size := 0
	for _, j := range jobs {
		if j.unchecked {
			size += len(j.file)
		}
	}
	if size >= minBytesOnGPU {
		return g.startCheck(jobs)
	}
	for _, j := range jobs {
		j.checkOnCPU()
	}
	return nil
}

// startCheck has the GPU read the coded data of the simple JPEGs, on a stream beside that of their decoding.
func (g *gpu) startCheck(jobs []*job) error {
	type place struct {
		job                   *job
		data, sections, count int
	}
	var places []place
	var data, sections offsets
	for _, j := range jobs {
		if j.unchecked && len(j.jpeg.scans[0].data) < maxBytesOnGPU {
			s := &j.jpeg.scans[0]
			count := len(s.data)/sectionBytes + s.intervals()
			places = append(places, place{j, data.take(len(s.data) + longestBlock), sections.take(count * int(unsafe.Sizeof(section{}))), count})
		}
	}
	if len(places) == 0 {
		return nil
	}
	// The scans come first, then the data, and then the sections, which the kernel uses where they are.
	var at offsets
	at.take(len(places) * int(unsafe.Sizeof(kernelScan{})))
	q := &g.checking
	if err := errors.Join(q.staging.reserve(int(at+data+sections)), q.scratch.reserve(int(at+data))); err != nil {
		return err
	}
	scans, most := hostView[kernelScan](&q.staging, 0, len(places)), 1
	for i, p := range places {
		s, dataAt, sectionsAt := &p.job.jpeg.scans[0], int(at)+p.data, int(at+data)+p.sections
		d := codedData{data: q.staging.Host()[dataAt:], sections: hostView[section](&q.staging, sectionsAt, p.count)}
		d.unstuff(s)
		d.divide(s.units)
		scans[i] = kernelScan{data: q.scratch.address(dataAt), sections: q.staging.address(sectionsAt), count: uint32(len(d.sections))}
		scans[i].setParts(s.parts)
		g.scans, most = append(g.scans, scanOnGPU{d, p.job}), max(most, len(d.sections))
	}
	if err := q.send(0, int(at+data)); err != nil {
		return err
	}
	return q.launch(g.readSections, most, len(places))
}

func (k *kernelScan) setParts(parts []scanPart) {
	for i, part := range parts {
		copy(k.tables[2*i][:], part.dc)
		copy(k.tables[2*i+1][:], part.ac)
		for range part.blocks {
			k.components |= uint32(i) << (4 * k.blocks)
			k.blocks++
		}
	}
}

// divide makes the sections of each restart interval.
func (d *codedData) divide(units int) {
	const length = 8 * sectionBytes
	leadIn := 8 * uint32(min(max(leadInUnits*(len(d.data)/units), minLeadInBytes), maxLeadInBytes))
	d.sections = d.sections[:0]
	var begin uint32
	for _, bits := range d.ends {
		end := uint32(bits)
		for start := begin; start < end; start += length {
			d.sections = append(d.sections, section{first: start - min(start-begin, leadIn), start: start, stop: min(start+length, end), end: end})
		}
		begin = end
	}
}

// finishCheck waits for the GPU's reading, and gives each damaged JPEG its error.
func (g *gpu) finishCheck() error {
	if len(g.scans) == 0 {
		return nil
	}
	defer func() { g.scans = nil }()
	if err := g.checking.stream.Synchronize(); err != nil {
		return err
	}
	c := jpegCheckers.Get().(*jpegChecker)
	defer c.release()
	for _, s := range g.scans {
		j := s.job
		j.damage, j.unchecked = c.scan(&j.jpeg.scans[0], &s.codedData, false), false
	}
	return nil
}
