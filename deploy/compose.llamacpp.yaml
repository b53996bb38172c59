# MODEL=/path/to/model.gguf docker compose -f deploy/compose.llamacpp.yaml up
name: callwright-llamacpp
services:
  llama:
    # Built for the CPU, from the commit that callwright's tests run on (build b12651).
    # For a GPU, put one of llama.cpp's server images here, of that build or a later one.
    build:
      context: https://github.com/ggml-org/llama.cpp.git#f5e6915c28f10330885fcb9243a93ae98d3115ab
      dockerfile: .devops/cpu.Dockerfile
      target: server
    command: ["-m", "/model.gguf", "-c", "32768", "--host", "0.0.0.0", "--port", "8080"]
    volumes: ["${MODEL:?set MODEL to the path of a GGUF file}:/model.gguf:ro"]
    restart: unless-stopped

  callwright:
    extends: { file: compose.base.yaml, service: callwright }
    environment:
      CALLWRIGHT_BACKEND: http://llama:8080
    depends_on: [llama]
