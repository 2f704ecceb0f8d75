package server_test

import (
	"context"
	"log"
	"net"
	"os"
	"os/signal"

	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/session"
)

// Serve a model repository over HTTP until Ctrl-C.
func Example() {
	session.BuildMain() // first in main: models are built in a child process
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	s, err := server.New("models", &server.Options{Fallback: true})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close() //nolint:errcheck // An example.
	listener, err := net.Listen("tcp", "localhost:8000")
	if err != nil {
		log.Fatal(err)
	}
	if err := s.Serve(ctx, server.ServeOptions{HTTP: listener}); err != nil {
		log.Print(err)
	}
}
