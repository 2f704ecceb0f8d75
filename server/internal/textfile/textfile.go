// Package textfile reads the text files that users write: config.pbtxt, labels, the token, and the certificate and its key.
package textfile

import (
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read returns a file's text as UTF-8, with LF line ends and no byte order mark.
func Read(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	return lineEnds.Replace(string(data)), err
}
