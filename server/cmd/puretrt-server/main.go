// Command puretrt-server serves a repository of models over the Open Inference Protocol.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
	"unicode"

	"google.golang.org/grpc/encoding"
	_ "google.golang.org/grpc/encoding/gzip" // for clients that compress

	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/server/internal/textfile"
	"github.com/puretrt/puretrt/session"
)

type command struct {
	models, http, grpc, metrics string
	cert, key, tokenFile        string
	options                     server.Options
	serve                       server.ServeOptions
}

func main() {
	session.BuildMain()
	encoding.RegisterCompressor(new(deflate))
	c, err := parse(os.Args[1:])
	if err != nil {
		fmt.Fprintf(os.Stderr, "puretrt-server: %v\nRun puretrt-server --help for the flags.\n", err)
		os.Exit(2)
	}
	slog.SetDefault(c.options.Logger)
	if err := c.run(); err != nil {
		slog.Error("cannot serve", "error", err)
		os.Exit(1)
	}
}

func parse(args []string) (*command, error) {
	c := &command{options: server.Options{Settings: map[string]string{}}}
	o := &c.options
	f := flag.NewFlagSet("puretrt-server", flag.ExitOnError)
	f.StringVar(&c.models, "models", "", "the repository: a `folder` with NAME/VERSION/model.onnx or model.plan")
	f.StringVar(&c.http, "http", "127.0.0.1:8000", "`address` for HTTP and /metrics; without a host it is on loopback, and empty turns it off")
	f.StringVar(&c.grpc, "grpc", "127.0.0.1:8001", "`address` for gRPC, likewise")
	f.StringVar(&c.metrics, "metrics", "", "another `address` that answers only /metrics, such as Triton's :8002")
	f.BoolVar(&o.Fallback, "fallback", false, "run on the CPU, with ONNX Runtime, whatever TensorRT cannot")
	f.BoolVar(&o.FallbackGPU, "fallback-gpu", false, "run that on the GPU, with ONNX Runtime's CUDA provider")
	f.BoolVar(&o.BuildInBackground, "build-in-background", false, "serve an ONNX model on the fallback until its engines are built")
	f.Func("set", "a session option for every model, as `KEY=VALUE`; may be repeated", func(pair string) error {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return errors.New("it must be KEY=VALUE")
		}
		o.Settings[key] = value
		return new(session.Options).Set(key, value)
	})
	f.BoolVar(&o.Control, "control", false, "let clients list, load and unload models")
	f.BoolVar(&o.StrictReadiness, "strict-readiness", false, "be ready only while every model is, as Triton is")
	f.DurationVar(&o.Poll, "poll", 2*time.Second, "how often to look for changes in the repository; 0 is never")
	f.StringVar(&c.cert, "tls-cert", "", "PEM `file` with the certificate chain, to serve TLS")
	f.StringVar(&c.key, "tls-key", "", "PEM `file` with its private key")
	f.StringVar(&c.tokenFile, "token-file", "", "`file` with the bearer token that clients must send (default: the variable PURETRT_SERVER_TOKEN)")
	f.Int64Var(&o.MaxBodyBytes, "max-body-bytes", 64<<20, "largest request")
	f.Int64Var(&o.MaxTensorBytes, "max-tensor-bytes", 0, "largest input tensor (default: as --max-body-bytes)")
	f.Int64Var(&o.MaxBytesInFlight, "max-bytes-in-flight", 0, "most memory for all requests together (default: 512 MiB, or 8 times --max-body-bytes if more)")
	f.IntVar(&o.QueueLength, "queue-length", 1024, "requests that may wait for each model")
	f.DurationVar(&o.Timeout, "timeout", 30*time.Second, "longest time for a request")
	f.BoolVar(&o.BuildInProcess, "build-in-process", false, "build in the server itself, where a crash of TensorRT ends it")
	f.DurationVar(&o.BuildTimeout, "build-timeout", time.Hour, "longest time for building a model")
	f.DurationVar(&c.serve.DrainDelay, "drain-delay", 0, "how long to go on taking requests after SIGTERM, while not ready")
	f.DurationVar(&c.serve.DrainTimeout, "drain-timeout", 0, "how long then to wait for requests in flight (default: as --timeout)")
	var level slog.Level
	f.TextVar(&level, "log-level", slog.LevelInfo, "debug, info, warn or error")
	format := f.String("log-format", "json", "json or text")
	if err := f.Parse(args); err != nil {
		return nil, err
	}
	switch {
	case f.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", f.Arg(0))
	case c.models == "":
		return nil, errors.New("--models is required")
	case c.http == "" && c.grpc == "":
		return nil, errors.New("--http and --grpc are both off")
	case (c.cert == "") != (c.key == ""):
		return nil, errors.New("give both --tls-cert and --tls-key")
	case *format == "json":
		o.Logger = slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	case *format == "text":
		o.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	default:
		return nil, fmt.Errorf("--log-format is %q, and must be json or text", *format)
	}
	if o.Poll == 0 {
		o.Poll = -1
	}
	return c, nil
}

func (c *command) run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	if err := c.readSecrets(); err != nil {
		return err
	}
	err = errors.Join(c.listen(&c.serve.HTTP, "--http", c.http), c.listen(&c.serve.GRPC, "--grpc", c.grpc), c.listen(&c.serve.Metrics, "--metrics", c.metrics))
	if err != nil {
		return err
	}
	s, err := server.New(c.models, &c.options)
	if err != nil {
		return err
	}
	err = s.Serve(ctx, c.serve)
	if err := s.Close(); err != nil { // Every request has had its answer, so the exit is still a clean one.
		slog.Warn("cannot free the models", "error", err)
	}
	return err
}

func (c *command) readSecrets() error {
	c.options.Token = strings.TrimSpace(os.Getenv("PURETRT_SERVER_TOKEN"))
	if c.tokenFile != "" {
		token, err := readToken(c.tokenFile)
		if err != nil {
			return fmt.Errorf("--token-file: %w", err)
		}
		c.options.Token = token
	}
	if c.cert != "" {
		pair, err := readKeyPair(c.cert, c.key)
		if err != nil {
			return fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		c.serve.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	}
	return nil
}

func readToken(path string) (string, error) {
	text, err := textfile.Read(path)
	token := strings.TrimSpace(text)
	switch {
	case err != nil:
		return "", err
	case token == "":
		return "", fmt.Errorf("%s is empty", path)
	case strings.ContainsFunc(token, func(r rune) bool { return unicode.IsControl(r) || r == unicode.ReplacementChar }):
		// No client could send it.
		return "", fmt.Errorf("%s must hold one line of text, as UTF-8 or as UTF-16 with a byte order mark", path)
	}
	return token, nil
}

func readKeyPair(certPath, keyPath string) (tls.Certificate, error) {
	cert, certErr := textfile.Read(certPath)
	key, keyErr := textfile.Read(keyPath)
	if err := errors.Join(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair([]byte(cert), []byte(key))
}

// listen opens the listener of a flag, unless its address is empty.
func (c *command) listen(l *net.Listener, flag, address string) (err error) {
	if address == "" {
		return nil
	}
	if strings.HasPrefix(address, ":") {
		address = "127.0.0.1" + address
	}
	*l, err = net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	if !(*l).Addr().(*net.TCPAddr).IP.IsLoopback() && c.options.Token == "" {
		slog.Warn("listening beyond loopback without a token: anyone who can connect can use it", "address", address)
	}
	return nil
}
