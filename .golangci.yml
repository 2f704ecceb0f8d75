version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - revive

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
