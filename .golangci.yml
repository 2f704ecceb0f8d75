version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - revive
  exclusions:
    rules:
      # native.Own and native.HandleOf reach it through unexported methods, which unused does not follow.
      - linters: [unused]
        text: (field|type) owned is unused

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
