//go:build !windows

package install

import (
	"os"
	"regexp"
	"strconv"
)

var pipCommands = [][]string{{"python3", "-m", "pip"}, {"python", "-m", "pip"}, {"pip3"}, {"pip"}}

const getPip = "apt install python3-pip"

// driverFile is a variable so that tests can choose the driver.
var driverFile = "/proc/driver/nvidia/version"

// driverMajor returns 580 for NVIDIA's driver 580.65, and 0 without one.
func driverMajor() int {
	text, _ := os.ReadFile(driverFile)
	m := regexp.MustCompile(`\s(\d{3,})\.\d+`).FindSubmatch(text)
	if m == nil {
		return 0
	}
	n, _ := strconv.Atoi(string(m[1]))
	return n
}
