# docker compose -f deploy/compose.ollama.yaml up -d
# docker compose -f deploy/compose.ollama.yaml exec ollama ollama pull MODEL
name: callwright-ollama
services:
  ollama:
    image: ollama/ollama:0.24.0
    environment:
      OLLAMA_MODELS: /models
    volumes: ["models:/models"]
    restart: unless-stopped

  callwright:
    extends: { file: compose.base.yaml, service: callwright }
    environment:
      CALLWRIGHT_BACKEND: http://ollama:11434
    # Ollama does not serve a model's Jinja template, so callwright reads it from the model's file.
    volumes: ["models:/models:ro"]
    depends_on: [ollama]

volumes:
  models:
