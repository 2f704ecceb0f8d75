package install_test

import (
	"context"
	"fmt"
	"log"

	"github.com/puretrt/puretrt/loader/install"
)

// A program can get its own libraries on its first start. Later starts use no network.
func ExampleInstall() {
	packages, err := install.Install(context.Background(), []string{"10", "cuda"}, nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, p := range packages {
		fmt.Println(p.Name, p.Version, "is in", p.Dir)
	}
}
