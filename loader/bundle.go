package loader

import (
	"os"
	"path/filepath"
)

// BundleFolder is the name of the folder, beside a program, that holds the libraries shipped with it:
// one folder for each package, as `puretrt bundle` makes them.
const BundleFolder = "puretrt-libs"

// bundleDirs returns the folders of this program's bundle. A link to the program finds the bundle too.
func bundleDirs() []string {
	program, err := os.Executable()
	if err != nil {
		return nil
	}
	return expand(filepath.Dir(realPath(program)), BundleFolder, BundleFolder+"/[^.]*") // a dot marks a copy in progress
}
