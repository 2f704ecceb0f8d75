package pool

import "sync"

const (
	// largeBatch is the size of inputs from which a batch is uploaded while it is still being gathered.
	largeBatch = 16 << 20
	// uploadPiece is the least that is uploaded at once. Smaller pieces slow the copying down.
	uploadPiece = 4 << 20
)

// computeLimit is a semaphore on the large batches that one GPU computes at once.
//
// Batches that share a GPU evenly end together, and the GPU then idles while they are all filled
// again. So one instance is held back, to upload while the others compute.
type computeLimit chan struct{}

func newComputeLimit(instances int) computeLimit { return make(computeLimit, max(2, instances-1)) }

// uploader sends the first rows of a large batch to the GPU while the others are still being
// copied into pinned memory. A nil uploader does nothing.
type uploader struct {
	x    *instance
	call call

	mu      sync.Mutex
	copied  []bool // by request
	front   int    // the first request that is not copied
	sent    int    // rows
	sending bool
}

func (x *instance) newUploader(c call, requests int) *uploader {
	if requests < 2 || x.inputBytes() < largeBatch {
		return nil
	}
	return &uploader{x: x, call: c, copied: make([]bool, requests)}
}

// add records that a request has been copied, and uploads the rows that are now contiguous if they
// make a piece. Goroutines call it in any order, and none waits for another's upload.
func (up *uploader) add(request int) {
	if up == nil {
		return
	}
	up.mu.Lock()
	defer up.mu.Unlock()
	up.copied[request] = true
	for up.front < len(up.copied) && up.copied[up.front] {
		up.front++
	}
	rows := up.x.starts[up.front]
	if up.sending || (rows-up.sent)*(up.x.inputBytes()/up.x.size) < uploadPiece {
		return
	}
	up.sent, up.sending = rows, true
	up.mu.Unlock()
	up.send(rows)
	up.mu.Lock()
	up.sending = false
}

// finish uploads the remaining rows of a complete batch. It reports whether any input was uploaded ahead of the run.
func (up *uploader) finish() bool { return up != nil && up.send(up.x.size) }

func (up *uploader) send(rows int) (sent bool) {
	for i, data := range up.x.inputs {
		sent = up.call.SendAhead(up.x.model.inputs[i].Name, int64(len(up.x.rows(data, 0, rows)))) || sent
	}
	return sent
}
