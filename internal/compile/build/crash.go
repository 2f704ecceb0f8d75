package build

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"strings"
)

// ErrCrashed matches every [*Crash].
var ErrCrashed = errors.New("TensorRT crashed")

// Crash is the error for a child process that ended unexpectedly.
type Crash struct {
	// Fault says that the child raised a signal such as SIGSEGV, so a retry would crash too.
	// Otherwise it was killed, or exited.
	Fault bool

	doing     string // such as "parsing model.onnx"
	how       string // such as "SIGSEGV: segmentation violation"
	lastLines []string
}

func (c *Crash) Error() string {
	how := strings.Join(append([]string{c.how}, c.lastLines...), "; ")
	if strings.HasPrefix(c.how, "SIGKILL") {
		return fmt.Sprintf("the child process was killed while %s (%s), which the kernel does when memory runs out: free some, or raise the container's limit", c.doing, how)
	}
	return fmt.Sprintf("TensorRT crashed while %s (%s): try another line with PURETRT_LINE, or export the model again, simplified or with another opset", c.doing, how)
}

// Is matches [ErrCrashed].
func (c *Crash) Is(target error) bool { return target == ErrCrashed }

// Go's runtime catches a signal or a Windows exception in a native call, prints it and every stack, and exits with status 2.
var (
	dumpStart    = regexp.MustCompile(`SIG[A-Z]+: |^Exception 0x|^fatal error: |^panic: `)
	caughtSignal = regexp.MustCompile(`(SIG[A-Z]+: [a-z/ -]+?)(?: code=|$)|^Exception (0x[0-9a-f]+) `)
)

// output is what a child has printed, apart from its log.
type output struct {
	last   []string // the lines just before the end, or before the runtime's dump
	signal string
	dump   bool
}

// read logs each line until r ends.
func (o *output) read(r io.Reader, logger *slog.Logger) {
	for lines := bufio.NewReader(r); ; {
		raw, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		line := strings.TrimSpace(string(raw))
		if line == "" {
			continue
		}
		if m := caughtSignal.FindStringSubmatch(line); m != nil && o.signal == "" {
			o.signal = m[1] + m[2]
		} else if !o.dump {
			o.last = append(o.last[max(len(o.last)-1, 0):], fmt.Sprintf("%.200s", line))
		}
		o.dump = o.dump || dumpStart.MatchString(line)
		note := &logLine{Level: slog.LevelWarn, Message: line, Attrs: []logAttr{{Key: "source", Text: "the child process"}}}
		if o.dump {
			note.Level = slog.LevelDebug - 4
		}
		note.log(logger)
	}
}

// crash describes how a child ended, from its status and its output.
func (o *output) crash(state *os.ProcessState, doing string) *Crash {
	c := &Crash{doing: doing, how: "its status is unknown", lastLines: o.last}
	if state != nil || o.signal != "" { // There is no state if the program ignores SIGCHLD, or reaps its children by itself.
		c.how, c.Fault = describeExit(state, o.signal)
	}
	return c
}
