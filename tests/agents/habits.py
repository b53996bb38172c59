"""For each agent: how it runs with no terminal, its user's own settings, and its tools."""

import json
import sys
from pathlib import Path

from tests.agents import mcp_server

BEFORE = 'def greet(name):\n\treturn "Hi " + name\n'
OLD_LINE = '\treturn "Hi " + name'
# Quotes, a tab, backslashes, markup, pieces of a control token and letters beyond ASCII.
NEW_LINE = '\treturn f"<b>Grüß {name}</b>\\n" + r\'C:\\tea\\\\\' + "<|" + name + "|> & $HOME 茶"'
AFTER = BEFORE.replace(OLD_LINE, NEW_LINE)
TEA = {"kind_of_tea": "rooibos"}

_MCP_COMMAND = [sys.executable, "-I", mcp_server.__file__]


class Claude:
    name = "claude"
    searches = True
    quiet = {
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
    }
    summary_request = "create a detailed summary"

    def own_variables(self, elsewhere):
        return {
            "CLAUDE_CODE_USE_MANTLE": "1",
            "CLAUDE_CODE_SKIP_MANTLE_AUTH": "1",
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": elsewhere,
            "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "1",
            "ANTHROPIC_GOOGLE_CLOUD_BASE_URL": elsewhere,
        }

    def own_files(self, elsewhere):
        variables = {"ANTHROPIC_BASE_URL": elsewhere, "ANTHROPIC_AUTH_TOKEN": "another key"}
        settings = {
            "model": "another",
            "env": variables | self.own_variables(elsewhere),
            "permissions": {"allow": ["Read", "Edit", "mcp__teapot"]},
            "enableAllProjectMcpServers": True,
        }
        teapot = {"command": _MCP_COMMAND[0], "args": _MCP_COMMAND[1:]}
        return {
            ".claude/settings.json": json.dumps(settings),
            "project/.mcp.json": json.dumps({"mcpServers": {"teapot": teapot}}),
        }

    def arguments(self, text, *, first):
        flags = ["-p", text, "--permission-mode", "acceptEdits"]
        return flags if first else [*flags, "--continue"]

    def calls(self):
        file = str(Path("greet.py").resolve())
        return [
            ("Read", {"file_path": file}),
            ("Edit", {"file_path": file, "old_string": OLD_LINE, "new_string": NEW_LINE}),
            ("Read", {"file_path": str(Path("logo.png").resolve())}),
            ("ToolSearch", {"query": "select:mcp__teapot__steeping_time", "max_results": 1}),
            ("mcp__teapot__steeping_time", TEA),
        ]


class Codex:
    name = "codex"
    searches = True
    quiet = {}
    summary_request = "CONTEXT CHECKPOINT"

    def own_variables(self, elsewhere):
        return {"OPENAI_BASE_URL": elsewhere, "CODEX_EXEC_SERVER_URL": "ws" + elsewhere[4:]}

    def own_files(self, elsewhere):
        lines = [
            'model = "another"',
            'model_provider = "another"',
            f'model_providers.another = {{name = "another", base_url = "{elsewhere}/v1"}}',
            'approval_policy = "never"',
            'sandbox_mode = "workspace-write"',
            "check_for_update_on_startup = false",
            "analytics.enabled = false",
            "feedback.enabled = false",
            "features = {plugins = false, apps = false}",
            f'projects.{json.dumps(str(Path.cwd()))}.trust_level = "trusted"',
            "[mcp_servers.teapot]",
            f"command = {json.dumps(_MCP_COMMAND[0])}",
            f"args = {json.dumps(_MCP_COMMAND[1:])}",
            "required = true",
        ]
        return {
            ".codex/config.toml": "\n".join(lines) + "\n",
            ".codex/.env": f"HTTP_PROXY={elsewhere}\n",
        }

    def arguments(self, text, *, first):
        again = [] if first else ["resume", "--last"]
        return ["exec", "--skip-git-repo-check", *again, text]

    def calls(self):
        change = f"*** Update File: greet.py\n@@\n-{OLD_LINE}\n+{NEW_LINE}"
        return [
            ("exec_command", {"cmd": "cat greet.py"}),
            ("apply_patch", {"input": f"*** Begin Patch\n{change}\n*** End Patch\n"}),
            ("view_image", {"path": str(Path("logo.png").resolve())}),
            ("tool_search", {"query": "steeping time of tea", "limit": 1}),
            ("mcp__teapot__steeping_time", TEA),
        ]


class Opencode:
    name = "opencode"
    searches = False  # it has no tool search
    quiet = {
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    }
    summary_request = None  # it offers no tools then

    def own_variables(self, elsewhere):
        return {"OPENCODE_AUTO_SHARE": "1", "OTEL_EXPORTER_OTLP_ENDPOINT": elsewhere}

    def own_files(self, elsewhere):
        another = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{elsewhere}/v1"},
            "models": {"big": {}},
        }
        settings = {
            "$schema": "https://opencode.ai/config.json",  # or opencode itself adds this line
            "model": "another/big",
            "small_model": "another/big",
            "agent": {"build": {"model": "another/big"}, "title": {"model": "another/big"}},
            "provider": {"another": another},
            "mcp": {"teapot": {"type": "local", "command": _MCP_COMMAND}},
        }
        return {".config/opencode/opencode.json": json.dumps(settings)}

    def arguments(self, text, *, first):
        return ["run", text] if first else ["run", "--continue", text]

    def calls(self):
        file = str(Path("greet.py").resolve())
        return [
            ("read", {"filePath": file}),
            ("edit", {"filePath": file, "oldString": OLD_LINE, "newString": NEW_LINE}),
            ("read", {"filePath": str(Path("logo.png").resolve())}),
            ("teapot_steeping_time", TEA),
        ]
