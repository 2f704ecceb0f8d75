package session

import "github.com/puretrt/puretrt/internal/ort"

// FallbackVersion loads ONNX Runtime, which the fallback uses, and returns its release, such as "1.32.0".
func FallbackVersion() (string, error) { return ort.Version() }
