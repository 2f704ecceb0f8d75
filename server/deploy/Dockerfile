# From the repository's root:  docker build -f server/deploy/Dockerfile -t puretrt-server .
FROM golang:1.26-bookworm AS build
ENV CGO_ENABLED=0
WORKDIR /src
COPY . .
RUN go build -trimpath -o /out/ ./cmd/puretrt && go -C server build -trimpath -o /out/ ./cmd/puretrt-server

# LIBRARIES has names for `puretrt install` (docs/install.md), which downloads through pip.
# Add 10 for a data-centre GPU. NVIDIA's licence governs passing the image on.
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
ARG LIBRARIES="rtx cuda onnxruntime"
RUN PURETRT_CACHE_DIR=/opt/puretrt /out/puretrt install $LIBRARIES && chmod -R a+rX /opt/puretrt

# The libraries are opened by glibc's loader, so scratch and Alpine will not do.
FROM debian:bookworm-slim
COPY --from=build /out/ /usr/local/bin/
COPY --from=build /opt/puretrt /opt/puretrt
RUN install -d -m 1777 /cache
ENV PURETRT_CACHE_DIR=/opt/puretrt NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
EXPOSE 8000 8001
ENTRYPOINT ["puretrt-server", "--set", "trt_engine_cache_path=/cache"]
CMD ["--models", "/models", "--http", "0.0.0.0:8000", "--grpc", "0.0.0.0:8001"]
