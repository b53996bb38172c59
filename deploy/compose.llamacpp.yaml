# MODEL=/path/to/model.gguf docker compose -f deploy/compose.llamacpp.yaml up
name: callwright-llamacpp
services:
  llama:
    # Built from source for the CPU. For a GPU, put one of llama.cpp's server images here.
    build:
      context: https://github.com/ggml-org/llama.cpp.git#b9222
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
