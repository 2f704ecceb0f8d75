package cuda

import (
	"math"
	"time"

	"github.com/puretrt/puretrt/internal/native"
)

var eventElapsedTime = native.DeclareCUDA("cudaEventElapsedTime")

// Event marks a point in a stream. It is safe for concurrent use.
type Event struct{ owned }

// EventOptions are the options of [Device.NewEvent].
type EventOptions struct {
	// Timing lets [Event.Since] measure it, at a small cost to each use.
	Timing bool
	// Sleep makes [Event.Synchronize] give up its CPU core instead of spinning.
	Sleep bool
}

// NewEvent returns an event, which counts as complete until it is recorded. opts may be nil.
func (d Device) NewEvent(opts *EventOptions) (*Event, error) {
	const blockingSync, disableTiming = 1, 2
	var flags uintptr
	if opts != nil && opts.Sleep {
		flags |= blockingSync
	}
	if opts == nil || !opts.Timing {
		flags |= disableTiming
	}
	h, err := d.create("event", native.EventCreate, flags, native.EventDestroy)
	if err != nil {
		return nil, err
	}
	return native.Own(&Event{}, h), nil
}

// Device returns the event's GPU.
func (e *Event) Device() Device { return deviceOf(native.HandleOf(e)) }

// Done reports, without waiting, whether the event is complete.
func (e *Event) Done() (bool, error) { return isDone(native.HandleOf(e), native.EventQuery) }

// Synchronize waits until the event is complete.
func (e *Event) Synchronize() error {
	h := native.HandleOf(e)
	return h.Do("wait for an event", func(c *native.Call) error {
		native.EventSynchronize.Call(c, h.Ptr)
		return nil
	})
}

// Since returns the GPU's time from start to e. Both must be complete and have Timing.
func (e *Event) Since(start *Event) (time.Duration, error) {
	from, to := native.HandleOf(start), native.HandleOf(e)
	return native.Get(to, "time two events", func(c *native.Call) (time.Duration, error) {
		if err := from.Enter(); err != nil {
			return 0, c.Fail(err)
		}
		defer from.Leave()
		milliseconds := math.Float32frombits(uint32(eventElapsedTime.Make(c, from.Ptr, to.Ptr)))
		return time.Duration(float64(milliseconds) * float64(time.Millisecond)), nil
	})
}

// Close destroys the event, once no queued work uses it.
func (e *Event) Close() error { return native.HandleOf(e).Close() }
