package install

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ErrNoPip means that no working pip was found.
var ErrNoPip = errors.New("pip not found")

func (in *installer) findPip(ctx context.Context) error {
	if in.pip != nil {
		return nil
	}
	commands := pipCommands
	if in.Python != "" {
		commands = [][]string{{in.Python, "-m", "pip"}}
	}
	var tried []string
	for _, c := range commands {
		if exec.CommandContext(ctx, c[0], slices.Concat(c[1:], []string{"--version"})...).Run() == nil {
			in.pip = c
			return nil
		}
		tried = append(tried, strings.Join(c, " "))
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return fmt.Errorf("%w (tried %s): install it, for example with `%s`, or download the wheels elsewhere and run `puretrt install --from DIR`",
		ErrNoPip, strings.Join(tried, ", "), getPip)
}

// A download is the wheels of one item.
type download struct {
	*installer
	request request
	work    string
	done    int64 // bytes in the wheels already got
}

// get downloads the one wheel that meets a requirement.
func (d *download) get(ctx context.Context, req requirement) (wheel, error) {
	if err := d.findPip(ctx); err != nil {
		return wheel{}, err
	}
	dir, err := os.MkdirTemp(d.work, "pip")
	if err != nil {
		return wheel{}, err
	}
	tmp, logPath := filepath.Join(dir, "tmp"), filepath.Join(dir, "log")
	if err := os.Mkdir(tmp, 0o700); err != nil {
		return wheel{}, err
	}
	log, err := os.Create(logPath)
	if err != nil {
		return wheel{}, err
	}
	defer func() { _ = log.Close() }()

	args := slices.Concat(d.pip[1:], []string{
		"download", "--disable-pip-version-check", "--no-input", "--progress-bar=off", "--no-deps", "--only-binary=:all:",
		"--implementation=cp", "--python-version=" + cmp.Or(d.request.python, "3.12"), "--dest=" + dir,
	}, d.platform.pipFlags(ctx))
	if d.request.nvidia {
		args = append(args, "--extra-index-url="+nvidiaIndex)
	}
	cmd := exec.CommandContext(ctx, d.pip[0], append(args, req.String())...)
	// With its temporary files here, they can be measured and are cleared away with the rest.
	cmd.Env = append(os.Environ(), "TMPDIR="+tmp, "PYTHONUNBUFFERED=1")
	cmd.Stdout, cmd.Stderr = log, log
	err = d.watch(cmd, tmp, logPath)
	if ctx.Err() != nil {
		return wheel{}, ctx.Err()
	}
	if err != nil {
		out, _ := os.ReadFile(logPath)
		if bytes.Contains(out, []byte("No matching distribution")) {
			return wheel{}, fmt.Errorf("%w for %s on %s; pip says:\n%s", errNoMatch, req, d.platform, lastLines(out))
		}
		return wheel{}, fmt.Errorf("pip download %s: %w:\n%s", req, err, lastLines(out))
	}
	_ = os.RemoveAll(tmp)
	path, size := largestWheel(dir)
	if path == "" {
		return wheel{}, fmt.Errorf("pip download %s succeeded but left no wheel", req)
	}
	d.done += size
	d.report(Downloading, d.done, d.done)
	return parseWheel(path)
}

// watch runs pip, and reports progress from the size of the file that it is writing,
// since only recent versions of pip can report it themselves.
func (d *download) watch(cmd *exec.Cmd, tmp, logPath string) error {
	d.report(Downloading, d.done, 0)
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	tick := time.Tick(200 * time.Millisecond)
	var most int64
	for {
		select {
		case err := <-exited:
			return err
		case <-tick:
			if _, size := largestWheel(tmp); size > most {
				most = size
				var total int64
				out, _ := os.ReadFile(logPath)
				if announced := announcedSize(out); announced > 0 {
					total = d.done + max(announced, size)
				}
				d.report(Downloading, d.done+size, total)
			}
		}
	}
}

func largestWheel(dir string) (path string, size int64) {
	_ = filepath.WalkDir(dir, func(p string, e fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(p, ".whl") {
			if info, err := e.Info(); err == nil && info.Size() > size {
				path, size = p, info.Size()
			}
		}
		return nil
	})
	return path, size
}

var announcement = regexp.MustCompile(`\.whl \(([\d.]+) ([kMG])B\)`)

// announcedSize reads pip's "Downloading x.whl (95.1 MB)".
func announcedSize(log []byte) int64 {
	m := announcement.FindSubmatch(log)
	if m == nil {
		return 0
	}
	n, _ := strconv.ParseFloat(string(m[1]), 64)
	return int64(math.Round(n * math.Pow(1000, float64(1+strings.Index("kMG", string(m[2]))))))
}

func lastLines(log []byte) string {
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return "  " + strings.Join(lines[max(0, len(lines)-5):], "\n  ")
}
