# Run these with the pinned Task: go -C tools tool task NAME
version: "3"

set: [errexit, nounset, pipefail]
silent: true
run: once

vars:
  ZIG_VERSION: 0.17.1
  NVRTC_VERSION: 11.8.89
  RUFF_VERSION: 0.17.8
  PATCHELF_VERSION: 0.19.3.0
  MYPY_VERSION: 2.5.0
  TRITONCLIENT_VERSION: 2.75.0
  PERF_ANALYZER_VERSION: 2.60.0
  # The release of NVIDIA's Python bindings, which must be that of the newer RTX below.
  RTX_BINDINGS_VERSION: 1.7.1.116
  WINDOWS_LIBS: rtx==1.7 cuda==13 onnxruntime==1.32
  TEST_LIBS: rtx==1.4 rtx==1.7 10-lean==10.16 10-dispatch==10.16 11-lean==11.4 cuda==13 onnxruntime==1.32

  # Whatever the tasks download or build, other than the demo's libraries, goes in this ignored folder.
  TOOLS: "{{.ROOT_DIR}}/.tools"
  ZIG_DIR: "{{.TOOLS}}/python/zig-{{.ZIG_VERSION}}"
  NVRTC_DIR: "{{.TOOLS}}/python/nvrtc-{{.NVRTC_VERSION}}"
  TRITONCLIENT_DIR: "{{.TOOLS}}/python/tritonclient-{{.TRITONCLIENT_VERSION}}"
  PERF_ANALYZER_DIR: "{{.TOOLS}}/python/perf-analyzer-{{.PERF_ANALYZER_VERSION}}"
  RTX_BINDINGS_DIR: "{{.TOOLS}}/python/rtx-bindings-{{.RTX_BINDINGS_VERSION}}"
  WINE_DIR: "{{.TOOLS}}/wine-10"
  WINESERVER: WINEPREFIX={{q .WINE_DIR}}/prefix XDG_RUNTIME_DIR={{q .WINE_DIR}} {{q .WINE_DIR}}/root/usr/lib/wine/wineserver
  PURETRT: CGO_ENABLED=0 go run ./cmd/puretrt

  # ./... stops at a nested go.mod, so each task visits every module.
  MODULES:
    sh: find . \( -name '.?*' -o -name testdata \) -prune -o -name go.mod -exec dirname {} \; | sort

  # These suites test other processes, which are built without -race and for the host.
  OUTSIDE_SUITES: tests/(api|cli|conformance|project)
  # These packages rewrite graphs on one goroutine, and call no native code.
  GRAPH_PASSES: internal/(onnx|compile/(lower|partition|precision))

tasks:
  default:
    cmd: "{{q .TASK_EXE}} --list"

  demo:
    desc: Install the libraries, get all-MiniLM-L6-v2 and compare sentences with it. Your own sentences follow --
    cmds:
      - task: demo:model
      - |
        export CGO_ENABLED=0
        puretrt=.tools/bin/puretrt
        go build -o $puretrt ./cmd/puretrt
        # Not every library has a package for every machine, and the fallback alone is enough for an answer.
        $puretrt install >&2 || echo "Going on with what was installed." >&2
        if [[ "$($puretrt doctor --json 2>/dev/null)" == *'"gpus": []'* ]]; then
          echo "There is no GPU here, so TensorRT can build a plan but cannot run it." >&2
          PURETRT_LINE=rtx $puretrt build .tools/demo/model.onnx -o .tools/demo/minilm.plan \
            --shapes input_ids:8x128,attention_mask:8x128,token_type_ids:8x128 \
            --min-shapes input_ids:1x1,attention_mask:1x1,token_type_ids:1x1 >&2 ||
            echo "The plan could not be built here." >&2
        fi
        go -C examples run ./embed ../.tools/demo {{.CLI_ARGS}}

  demo:model:
    desc: Download all-MiniLM-L6-v2 into .tools/demo
    cmds:
      - task: demo:file
        vars: { FILE: onnx/model.onnx }
      - task: demo:file
        vars: { FILE: tokenizer.json }

  demo:file:
    internal: true
    run: when_changed
    status: ["test -f .tools/demo/{{base .FILE}}"]
    cmd: |
      echo "Downloading {{.FILE}} of Xenova/all-MiniLM-L6-v2" >&2
      mkdir -p .tools/demo
      python3 -c 'import socket, sys, urllib.request; socket.setdefaulttimeout(300); urllib.request.urlretrieve(*sys.argv[1:])' \
        "${HF_ENDPOINT:-https://huggingface.co}/Xenova/all-MiniLM-L6-v2/resolve/main/{{.FILE}}" .tools/demo/partial
      mv .tools/demo/partial .tools/demo/{{base .FILE}}

  models:
    desc: Make the examples' models in .tools/models, from Hugging Face's weights. To get only some, name them after --
    vars:
      NAMES: '{{.CLI_ARGS | default "minilm resnet18 detr"}}'
      DIR:
        sh: echo {{q .TOOLS}}/python/models-$(cksum < tests/models/requirements.txt | cut -d' ' -f1)
    status: ['for name in {{.NAMES}}; do test -d ".tools/models/$name" || exit 1; done']
    cmds:
      - task: pip
        vars: { DIR: "{{.DIR}}", PACKAGES: -r tests/models/requirements.txt }
      - PYTHONPATH={{q .DIR}} HF_HUB_CACHE={{q .TOOLS}}/huggingface python3 tests/models/make.py .tools/models {{.NAMES}}

  check:
    desc: Lint, and run the quick tests. Flags for go test follow --
    cmds:
      - task: lint
      - task: go-test
        vars: { ENV: CGO_ENABLED=0, FLAGS: -short, ONLY: . ./server, EXCEPT: "tests/(bench|cli|conformance|real)" }

  test:
    desc: Install what the tests need and run them, listing each skip and its reason. Flags for go test follow --
    deps: [try-models, test-tools]
    cmd:
      task: go-test
      vars: { ENV: CGO_ENABLED=0, ONLY: '{{.MODULES | splitLines | join " "}}' }

  test:race:
    desc: Run the tests of concurrent code under the race detector, which needs cgo
    cmd:
      task: go-test
      vars:
        # By default each process, children included, sleeps for a second as it exits.
        ENV: CGO_ENABLED=1 GORACE=atexit_sleep_ms=0
        FLAGS: -race -short
        ONLY: . ./server ./tests/server
        EXCEPT: "{{.OUTSIDE_SUITES}}|{{.GRAPH_PASSES}}|tests/formats"

  test:static:
    desc: Test that a puretrt_static build refuses to load libraries
    cmd: CGO_ENABLED=0 go test -tags puretrt_static ./loader

  test:arm64:
    desc: Test the native calls and the arithmetic for linux/arm64 under qemu-user (Debian - qemu-user, g++-aarch64-linux-gnu, libc6-dev-arm64-cross)
    cmd:
      task: go-test
      vars:
        ENV: CGO_ENABLED=0 GOARCH=arm64 CC=aarch64-linux-gnu-gcc
        CACHE: test-cache-arm64
        # What lies above the bindings is plain Go, and makes no native call that they do not.
        FLAGS: -short -exec {{q .ROOT_DIR}}/.ci/qemu-exec -skip '^Test(Session|Pool|Options|Partition|Checks|State|Compare|Each|Lowered|Integer|Hot|VisionPool)'
        ONLY: .
        # The real libraries in .tools are the host's.
        EXCEPT: "{{.OUTSIDE_SUITES}}|tests/(bench|real|formats)|cmd|session|pool|loader/install|internal/(ort|onnx|execute|compile)"

  test:windows:
    desc: Test for windows/amd64 under Wine, on the fakes and on the real DLLs. Flags for go test follow --
    deps: [wine-tools]
    cmds:
      - PURETRT_CACHE_DIR={{q .TOOLS}}/libs {{.PURETRT}} install --platform windows/amd64 --cuda 12 rtx==1.4 10-lean==10.16 10-dispatch==10.16 11-lean==11.4
      - PURETRT_CACHE_DIR={{q .TOOLS}}/libs {{.PURETRT}} install --platform windows/amd64 --cuda 13 rtx==1.6
      - CGO_ENABLED=0 GOOS=windows go build -o .tools/windows/ ./cmd/puretrt
      - CGO_ENABLED=0 GOOS=windows go -C server build -o ../.tools/windows/ ./cmd/puretrt-server
      - task: wine-test
        vars:
          ONLY: . ./server ./tests/server
          # These run the go command or a C program of the host's, or have no code that depends on the system.
          EXCEPT: tests/(api|bench|conformance|project)|internal/compile/(lower|partition|precision|profile)

  test:windows:quick:
    desc: The part of test:windows that needs no fakes - native calls, the loader, real builds and runs, and a shipped program
    deps: [wine-tools]
    cmd:
      task: wine-test
      vars: { ONLY: ., PACKAGES: ./internal/native ./loader/... ./tests/windows ./tests/shipping }

  # Windows programs see the host's root as drive Z. Wine's services stay up between tests, and end with the task.
  wine-test:
    internal: true
    run: always
    cmds:
      - defer: "{{.WINESERVER}} -k || true"
      - |
        {{.WINESERVER}} -k || true
        {{.WINESERVER}} -w
        {{.WINESERVER}} -p > /dev/null 2>&1
        {{q .WINE_DIR}}/wine cmd /c exit > /dev/null 2>&1
        rm -rf .tools/windows/cache
        tools=Z:{{q .TOOLS}}
        PURETRT_LIB_PATH=
        for dir in {{q .TOOLS}}/libs/lib-windows-amd64/*; do PURETRT_LIB_PATH="Z:$dir;$PURETRT_LIB_PATH"; done
        export PURETRT_LIB_PATH PURETRT_CACHE_DIR=$tools/windows/cache PURETRT_TEST_ZIG={{q .ZIG_DIR}}/ziglang/zig CGO_ENABLED=0 GOOS=windows
        export PURETRT_TEST_COMMAND=$tools/windows/puretrt.exe PURETRT_TEST_SERVER=$tools/windows/puretrt-server.exe
        failed=
        for module in {{.ONLY}}; do
          echo "== go test $module (under Wine)"
          packages=$(go -C "$module" list {{.PACKAGES | default "./..."}} | grep -vE '/({{.EXCEPT | default "-"}})(/|$)')
          (cd "$module" && {{q .TOOLS}}/bin/gotestsum -- -vet=off -timeout 40m -exec {{q .WINE_DIR}}/wine {{.CLI_ARGS}} $packages) || failed="$failed $module"
        done
        if [ -n "$failed" ]; then echo "Tests failed in:$failed" >&2; exit 1; fi

  wine-tools:
    internal: true
    deps: [windows-libs, windows-driver, gotestsum]

  wine:
    internal: true
    status: ["test -x {{q .WINE_DIR}}/wine"]
    cmds:
      - task: pip
        vars: { DIR: "{{.TOOLS}}/python/patchelf-{{.PATCHELF_VERSION}}", PACKAGES: "patchelf=={{.PATCHELF_VERSION}}" }
      - PATH={{q .TOOLS}}/python/patchelf-{{.PATCHELF_VERSION}}/bin:$PATH tests/harness/wine/install.sh {{q .WINE_DIR}}

  windows-libs:
    internal: true
    cmd: PURETRT_CACHE_DIR={{q .TOOLS}}/libs {{.PURETRT}} install --platform windows/amd64 --cuda 12 {{.WINDOWS_LIBS}}

  # TensorRT for RTX does not load without a driver, so Wine gets a stand-in. A program named nodriver.exe does not see it.
  windows-driver:
    internal: true
    deps: [zig, wine]
    cmds:
      - >-
        {{q .ZIG_DIR}}/ziglang/zig cc -target x86_64-windows-gnu -O2 -s -shared -nostdlib -Wall -Wextra -Werror
        -o {{q .WINE_DIR}}/prefix/drive_c/windows/system32/nvcuda.dll tests/harness/wine/nvcuda.c
      - >-
        {{q .WINE_DIR}}/wine reg add 'HKCU\Software\Wine\AppDefaults\nodriver.exe\DllOverrides' /v nvcuda /d '' /f > /dev/null 2>&1

  # Tests the modules in ONLY, less the packages that match EXCEPT. The lint task does the vetting.
  go-test:
    internal: true
    run: always
    deps: [test-tools]
    cmd: |
      # The tests get the pinned libraries, then the user's, and a cache folder that is not the user's.
      for dir in {{q .TOOLS}}/libs/lib/*; do PURETRT_LIB_PATH="$dir:${PURETRT_LIB_PATH:-}"; done
      export PURETRT_LIB_PATH PURETRT_CACHE_DIR={{q .TOOLS}}/{{.CACHE | default "test-cache"}}
      export PYTHONPATH={{q .ZIG_DIR}}:{{q .TRITONCLIENT_DIR}}:{{q .RTX_BINDINGS_DIR}} PATH={{q .PERF_ANALYZER_DIR}}/perf_analyzer/bin:"$PATH"
      rm -rf "$PURETRT_CACHE_DIR"
      failed=
      for module in {{.ONLY}}; do
        echo "== go test $module ({{.ENV}})"
        # In reverse order, the long suites under tests/ start early, and none is left to run alone at the end.
        packages=$(go -C "$module" list ./... | grep -vE '/({{.EXCEPT | default "-"}})(/|$)' | sort -r)
        # go test's cache does not see files outside a module, which the tests of tools and of those under tests/ read.
        uncached=; if [[ $module == ./tests/* || $module == ./tools ]]; then uncached=-count=1; fi
        (cd "$module" && {{.ENV}} {{q .TOOLS}}/bin/gotestsum -- $uncached -vet=off -timeout 20m {{.FLAGS}} {{.CLI_ARGS}} $packages) || failed="$failed $module"
      done
      if [ -n "$failed" ]; then echo "Tests failed in:$failed" >&2; exit 1; fi

  test-tools:
    internal: true
    deps: [libs, zig, tritonclient, perf-analyzer, rtx-bindings, gotestsum]

  try-models:
    internal: true
    cmd: '{{q .TASK_EXE}} models || echo "SKIPPED: not every model could be made, so some tests of the examples will skip." >&2'

  gpu-kit:
    desc: Build the GPU suite, the examples' tests, the benchmark and the conformance runner into bin/, for a host without Go. For Windows, add GOOS=windows
    vars:
      EXE: '{{if eq (.GOOS | default OS) "windows"}}.exe{{end}}'
    env: { CGO_ENABLED: "0", GOOS: "{{.GOOS | default OS}}" }
    cmds:
      - go test -c -o bin/gpu.test{{.EXE}} ./tests/gpu
      - go test -c -o bin/command.test{{.EXE}} ./cmd/puretrt
      - go test -c -o bin/vision.test{{.EXE}} ./vision
      - go test -c -o bin/shipping.test{{.EXE}} ./tests/shipping
      - go -C tests/server test -c -o {{q .ROOT_DIR}}/bin/server.test{{.EXE}} .
      - go -C examples test -c -o {{q .ROOT_DIR}}/bin/examples/ ./classify ./detect ./embed ./generate ./lowlevel ./plugin ./resnet ./search
      - go build -o bin/ ./cmd/puretrt ./tests/bench ./tests/conformance

  lint:
    desc: Run golangci-lint, which includes go vet, and ruff and mypy
    cmds:
      - task: lint:go
      - task: lint:python

  lint:go:
    desc: Run golangci-lint
    deps: [golangci-lint]
    cmds:
      - for: { var: MODULES }
        cmd: |
          echo "== lint {{.ITEM}}"
          cd {{.ITEM}}
          CGO_ENABLED=0 {{q .TOOLS}}/bin/golangci-lint run ./...
      # With the tag, opening a library always fails, which staticcheck takes for a mistake in each caller.
      - CGO_ENABLED=0 {{q .TOOLS}}/bin/golangci-lint run --build-tags puretrt_static --disable staticcheck ./loader/... ./internal/native/...

  lint:python:
    desc: Run ruff and mypy
    vars:
      DIR: "{{.TOOLS}}/python/ruff-{{.RUFF_VERSION}}-mypy-{{.MYPY_VERSION}}"
      FILES:
        sh: find . -name '.?*' -prune -o -name '*.py' -print | sort | tr '\n' ' '
    status: ['test -z "{{.FILES}}"']
    cmds:
      - task: pip
        vars: { DIR: "{{.DIR}}", PACKAGES: "ruff=={{.RUFF_VERSION}} mypy=={{.MYPY_VERSION}}" }
      - "{{q .DIR}}/bin/ruff check --no-cache {{.FILES}}"
      # One at a time, because scripts in different folders may share a name.
      - for: { var: FILES }
        cmd: >-
          PYTHONPATH={{q .DIR}} python3 -m mypy --cache-dir .tools/mypy
          --disallow-untyped-defs --ignore-missing-imports --no-site-packages {{.ITEM}}

  cross:
    desc: Compile for linux/arm64, Windows and macOS, and with the tag puretrt_static
    cmd: |
      export CGO_ENABLED=0
      GOOS=linux GOARCH=arm64 go build ./...
      GOOS=darwin GOARCH=arm64 go build ./...
      # The other modules have no code for one platform, so the platform least like Linux is enough for them.
      for module in . server examples; do
        GOOS=windows GOARCH=amd64 go -C $module build ./...
        go -C $module build -tags puretrt_static ./...
      done

  shim:
    desc: Rebuild the shim in capi/prebuilt
    deps: [zig]
    cmd: PYTHONPATH={{q .ZIG_DIR}} ZIG='python3 -m ziglang' capi/build.sh capi/prebuilt

  shim:check:
    desc: Check that capi/prebuilt is, byte for byte, what its source builds
    deps: [zig]
    cmd: |
      rm -rf .tools/shim
      PYTHONPATH={{q .ZIG_DIR}} ZIG='python3 -m ziglang' capi/build.sh .tools/shim
      diff -rq capi/prebuilt .tools/shim || { echo "capi/prebuilt is out of date: run the task shim" >&2; exit 1; }
      echo "capi/prebuilt matches its source"

  kernels:
    desc: Rebuild the PTX in capi/ptx
    deps: [nvrtc]
    cmd: python3 capi/build_kernels.py {{q .NVRTC_DIR}} capi/ptx

  kernels:check:
    desc: Check that capi/ptx is, byte for byte, what its source builds
    deps: [nvrtc]
    cmd: |
      python3 capi/build_kernels.py {{q .NVRTC_DIR}} .tools/ptx
      diff -rq capi/ptx .tools/ptx || { echo "capi/ptx is out of date: run the task kernels" >&2; exit 1; }
      echo "capi/ptx matches its source"

  libs:
    desc: Install the real libraries that the tests use in .tools/libs
    cmd: PURETRT_CACHE_DIR={{q .TOOLS}}/libs {{.PURETRT}} install {{.TEST_LIBS}}

  zig:
    internal: true
    cmd:
      task: pip
      vars: { DIR: "{{.ZIG_DIR}}", PACKAGES: "ziglang=={{.ZIG_VERSION}}" }

  nvrtc:
    internal: true
    cmd:
      task: pip
      vars: { DIR: "{{.NVRTC_DIR}}", PACKAGES: "nvidia-cuda-nvrtc-cu11=={{.NVRTC_VERSION}}" }

  tritonclient:
    internal: true
    cmd:
      task: pip
      vars: { DIR: "{{.TRITONCLIENT_DIR}}", PACKAGES: "'tritonclient[http,grpc]=={{.TRITONCLIENT_VERSION}}'" }

  # The platform is named so that it installs on an older glibc too. It cannot start there, and its tests skip.
  perf-analyzer:
    internal: true
    platforms: [linux/amd64]
    cmd:
      task: pip
      vars: { DIR: "{{.PERF_ANALYZER_DIR}}", PACKAGES: "--no-deps --platform manylinux_2_38_x86_64 perf-analyzer=={{.PERF_ANALYZER_VERSION}}" }

  # They load the library that the task libs installs, and use the numpy that comes with tritonclient.
  rtx-bindings:
    internal: true
    cmd:
      task: pip
      vars: { DIR: "{{.RTX_BINDINGS_DIR}}", PACKAGES: "--no-deps tensorrt-rtx-cu13-bindings=={{.RTX_BINDINGS_VERSION}}" }

  # --target needs no virtual environment and leaves the user's Python alone.
  pip:
    internal: true
    run: when_changed
    status: ["test -d {{q .DIR}}"]
    cmd: |
      echo "Installing {{.PACKAGES}}" >&2
      rm -rf {{q .DIR}}.partial
      PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --no-compile --target {{q .DIR}}.partial {{.PACKAGES}}
      mv {{q .DIR}}.partial {{q .DIR}}

  gotestsum:
    internal: true
    cmd: CGO_ENABLED=0 GOBIN={{q .TOOLS}}/bin go -C tools install gotest.tools/gotestsum

  golangci-lint:
    internal: true
    cmd: CGO_ENABLED=0 GOBIN={{q .TOOLS}}/bin go -C tools install github.com/golangci/golangci-lint/v2/cmd/golangci-lint
