import pytest

from tests.support import agent_session
from tests.support.tool_templates import TEMPLATES

# As Qwen's does, it drops the reasoning before the user's last message.
TEMPLATE = (
    TEMPLATES["qwen coder"].replace(
        "{{ m.content",
        "{% if m.reasoning and 'user' not in messages[loop.index:] | map(attribute='role') %}"
        "<think>\n{{ m.reasoning }}\n</think>\n\n{% endif %}{{ m.content",
    )
    + "<think>{{ '\\n' }}"
)


@pytest.mark.parametrize(
    ("kind", "path"), list(zip(("delta", "sliding", "dense"), agent_session.PATHS, strict=True))
)
async def test_a_long_session_reads_little_more_than_its_new_tokens(
    monkeypatch, tmp_path, kind, path
):
    family = agent_session.FAMILIES["Qwen3.5-4B"]
    model = agent_session.write_model(tmp_path / "agent.gguf", kind, TEMPLATE, family)
    readings = await agent_session.run(monkeypatch, model, family, path)
    assert 0.9 < agent_session.ratio(readings) <= 1.1, readings
    assert not [
        each for each in readings if each.label == "subagent" and each.read > each.new + 100
    ]
