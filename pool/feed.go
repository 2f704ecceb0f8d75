package pool

import "sync"

const (
	// largeBatch is the size of inputs from which a batch is fed to the GPU while it is gathered.
	largeBatch = 16 << 20
	// feedPiece is how much of it goes at once. Smaller pieces slow the copiers down.
	feedPiece = 4 << 20
)

// turns has an element for each large batch that one GPU is computing.
//
// Batches that share a GPU evenly end together, and the GPU then idles while they are all filled
// again. So only half of the instances compute at once, and the others upload meanwhile.
type turns chan struct{}

func newTurns(instances int) turns { return make(turns, max(2, (instances+1)/2)) }

// feed uploads the front of a large batch while its other rows are being copied. A nil feed does nothing.
type feed struct {
	x    *instance
	call call

	mu      sync.Mutex
	copied  []bool // by request
	front   int    // the first request that is not copied
	sent    int    // rows
	sending bool
}

func (x *instance) newFeed(c call, requests int) *feed {
	if requests < 2 || x.inputBytes() < largeBatch {
		return nil
	}
	return &feed{x: x, call: c, copied: make([]bool, requests)}
}

// add notes that a request is in the lane's memory. Copiers call it in any order, and none waits for another's upload.
func (f *feed) add(request int) {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.copied[request] = true
	for f.front < len(f.copied) && f.copied[f.front] {
		f.front++
	}
	rows := f.x.starts[f.front]
	if f.sending || (rows-f.sent)*(f.x.inputBytes()/f.x.size) < feedPiece {
		return
	}
	f.sent, f.sending = rows, true
	f.mu.Unlock()
	f.send(rows)
	f.mu.Lock()
	f.sending = false
}

// finish sends the rest, once the batch is whole. It reports whether the GPU takes its inputs so.
func (f *feed) finish() bool { return f != nil && f.send(f.x.size) }

func (f *feed) send(rows int) (sent bool) {
	for i, data := range f.x.inputs {
		sent = f.call.sendAhead(f.x.model.inputs[i].Name, len(f.x.rows(data, 0, rows))) || sent
	}
	return sent
}
