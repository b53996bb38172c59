"""How each server speaks, for `tests/fake_server.py`.

The replies of llama-server, Ollama and vLLM follow the real servers'. The others follow their
source code.
"""
