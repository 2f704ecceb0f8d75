package harness

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
)

// envShard marks a process that runs a part of the suite.
const envShard = "PURETRT_TEST_SHARD"

var (
	shards = flag.Int("shards", min(runtime.NumCPU()/2, 8), "on a real GPU, how many processes share the tests")

	// Slow tests get a shard each, and those that measure the GPU run alone, at the end.
	long  = regexp.MustCompile(`Pretrained|^TestCommand|BuildTimes|^TestPlugin`)
	alone = regexp.MustCompile(`Soak`)

	started = regexp.MustCompile(`(?m)^=== RUN +(Test\w*)$`)
	ended   = regexp.MustCompile(`(?m)^--- (PASS|FAIL|SKIP): (Test\w*) `)
)

func flagValue(name string) string { return flag.Lookup(name).Value.String() }

func shardsWanted() bool {
	flag.Parse()
	return *shards > 1 && flagValue("test.list")+flagValue("test.bench") == "" && !strings.Contains(flagValue("test.run")+flagValue("test.skip"), "/")
}

// tally collects the shards' results.
type tally struct {
	mu      sync.Mutex
	results map[string][]string // the tests' names, by PASS, FAIL and SKIP
}

// runShards runs the suite in several processes, since a process builds one plan
// at a time. A native crash then fails one test, and the others still run.
func runShards() int {
	start := time.Now()
	list, err := shardCommand("-test.list", "^Test").Output()
	if err != nil {
		fmt.Println("list the tests:", err)
		return 1
	}
	run, skip := regexp.MustCompile(flagValue("test.run")), flagValue("test.skip")
	groups, last := make([][]string, *shards), []string(nil)
	for i, name := range strings.Fields(string(list)) {
		switch {
		case !strings.HasPrefix(name, "Test") || !run.MatchString(name) || skip != "" && regexp.MustCompile(skip).MatchString(name):
		case alone.MatchString(name):
			last = append(last, name)
		case long.MatchString(name):
			groups = append(groups, []string{name})
		default:
			groups[i%*shards] = append(groups[i%*shards], name)
		}
	}
	t := &tally{results: map[string][]string{}}
	var all sync.WaitGroup
	for _, group := range groups {
		all.Go(func() { t.run(group) })
	}
	all.Wait()
	t.run(last)

	for _, kind := range []string{"SKIP", "FAIL"} {
		if names := t.results[kind]; names != nil {
			fmt.Printf("%s: %s\n", kind, strings.Join(names, " "))
		}
	}
	fmt.Printf("%d passed, %d failed, %d skipped\nin %.0f s\n",
		len(t.results["PASS"]), len(t.results["FAIL"]), len(t.results["SKIP"]), time.Since(start).Seconds())
	return min(len(t.results["FAIL"]), 1)
}

func shardCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), envShard+"=1")
	return cmd
}

// run runs tests in one process, and after a crash the rest of them in another.
func (t *tally) run(tests []string) {
	for len(tests) > 0 {
		output, err := shardCommand("-test.v", "-test.timeout", flagValue("test.timeout"), "-test.short="+flagValue("test.short"),
			"-test.run", "^("+strings.Join(tests, "|")+")$").CombinedOutput()
		outcome := map[string]string{}
		for _, m := range started.FindAllSubmatch(output, -1) {
			outcome[string(m[1])] = "FAIL"
		}
		failed := false
		for _, m := range ended.FindAllSubmatch(output, -1) {
			outcome[string(m[2])], failed = string(m[1]), failed || string(m[1]) == "FAIL"
		}
		// A process can also fail before its first test, or after its last.
		if len(outcome) == 0 || err != nil && !failed && len(outcome) == len(tests) {
			outcome[tests[len(tests)-1]] = "FAIL"
		}
		t.mu.Lock()
		fmt.Printf("%s", output)
		for name, kind := range outcome {
			t.results[kind] = append(t.results[kind], name)
		}
		t.mu.Unlock()
		tests = slices.DeleteFunc(tests, func(name string) bool { return outcome[name] != "" })
	}
}
