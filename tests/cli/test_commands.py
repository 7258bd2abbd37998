import json
import os
import re
import subprocess
import sys

import pytest

from tests.support import odd_models
from tests.support.chats import store
from tui.bench import suite
from tui.cli.output import print_table
from tui.selftest import tiny, wired_mtp


def test_models_and_drafts(cli, models):
    rows = cli("models", "--json").json
    assert rows[0].keys() >= {
        "name",
        "path",
        "source",
        "kind",
        "quantization",
        "size_bytes",
        "problem",
    }
    assert (rows[0]["quantization"], rows[0]["size_bytes"]) == (
        "Q8_0",
        models["big"].stat().st_size,
    )
    verdicts = cli("drafts", "big", "--json").json
    assert [(v["name"], v["compatible"], v["other_tokenizer"]) for v in verdicts] == [
        ("small", True, False),
        ("foreign", True, True),
    ]
    assert verdicts[1]["reason"] in cli("drafts", "big").out


def test_bench_reports_by_workload_and_keeps_its_results(cli, models, tmp_path):
    lines = [{"category": "qa", "turns": ["Why?", "More"]}, {"prompt": "Hello"}]
    (tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, lines)))
    flags = ("bench", "-m", "big", "-md", "small", "-n", 16, "--prompts", tmp_path / "p.jsonl")
    report = cli(*flags, "--json").json
    assert [(row["workload"], row["draft"], row["same_text"]) for row in report["results"]] == [
        (workload, draft, True)
        for workload in ("qa", "prompts", "all")
        for draft in ("plain", "lookup", "small")
    ]
    assert cli(*flags).out.splitlines()[-1].startswith("Use ")
    assert re.search(r"Raced: \d\.\d\d× on \w+", cli("drafts", "big").out)


@pytest.mark.parametrize(
    ("content", "words"), [("", "no prompts"), ('{"a": 1}', "line 1"), ('{"', "not valid JSON")]
)
def test_bad_prompt_files(cli, models, tmp_path, content, words):
    (tmp_path / "p").write_text(content)
    assert words in cli("bench", "-m", "big", "--prompts", tmp_path / "p").err


def test_the_built_in_suite_has_two_prompts_of_seven_workloads():
    workloads = [case.workload for case in suite.built_in()]
    assert sorted(map(workloads.count, set(workloads))) == [2] * 7


def test_profiles(cli, models):
    cli("profiles", "save", "a", "-m", "big", "-n", 2)
    cli("profiles", "save", "b", "-m", "small", "-n", 3)
    cli("profiles", "use", "b")
    assert len(cli("ask", "--json", "hi").json["tokens"]) == 3
    cli("profiles", "default", "a")
    cli("profiles", "rename", "a", "c")
    assert len(cli("ask", "--json", "hi").json["tokens"]) == 2
    assert "already" in cli("profiles", "rename", "b", "c").err
    cli("profiles", "delete", "b")
    assert [(p["name"], p["default"]) for p in cli("profiles", "--json").json] == [("c", True)]
    assert "max_tokens = 2" in cli("profiles", "show", "c").out


def test_chats(home, cli, tmp_path):
    for title in ("old", "new"):
        store(home.chats, f"{title} question", "so", title=title)
    cli("chats", "rename", 1, "first")
    assert [(c["id"], c["title"]) for c in cli("chats", "--json").json] == [
        (2, "new"),
        (1, "first"),
    ]
    assert [c["id"] for c in cli("chats", "search", "OLD", "--json").json] == [1]
    assert (
        cli("chats", "export", 1).out
        == "# first\n\n## User\n\nold question\n\n## Assistant\n\nso\n"
    )
    assert cli("chats", "export", 1, "--json").json["messages"][1]["content"] == "so"
    assert "already exists" in cli("chats", "export", 1, "-o", tmp_path).err
    cli("chats", "delete", 1)
    assert "There is no chat 1" in cli("chats", "export", 1).err


@pytest.mark.parametrize(
    ("kills", "only", "spared", "ends"),
    [
        (True, [], [], True),
        (False, [], [], False),
        (True, [], ["ann"], False),
        (False, ["ann"], [], True),
        (True, ["bob"], [], False),
    ],
)
def test_doctor_says_if_logout_ends_the_app(cli, tmp_path, monkeypatch, kills, only, spared, ends):
    lines = "\n".join(json.dumps({"data": value}) for value in (kills, only, spared))
    (busctl := tmp_path / "busctl").write_text(f"#!/bin/sh\necho '{lines}'")
    busctl.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("LOGNAME", "ann")
    assert ("unsent text are still saved" in cli("doctor").out) == ends


def test_doctor(home, cli, hub):
    home.paths.config.write_text("thme = 1")
    report = cli("doctor", "--json").json
    assert report["threads"] >= 1 and "CPU" in [device["name"] for device in report["devices"]]
    assert any("Did you mean theme" in problem for problem in report["problems"])
    assert "backends" in cli("doctor").out


def test_a_worker_keeps_to_loopback_unless_told_otherwise(cli):
    refused = cli("worker", "--host", "0.0.0.0")
    assert refused.status == 2 and "no authentication" in refused.err


def test_help_imports_nothing_heavy():
    program = "import sys, tui.cli; tui.cli.run(['--help']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "click" in loaded and not loaded & {"textual", "numpy", "llama_cpp", "huggingface_hub"}


def test_a_built_in_mtp_head_is_the_default_and_has_a_name(home, cli, models):
    wired_mtp.write(home.paths.models, "inside")
    for flags, draft in (((), "head"), (("-md", "head"), "head"), (("-md", "lookup"), None)):
        assert cli("ask", "-m", "otter", "-n", 4, "--json", *flags, "hi").json["draft"] == draft
    assert cli("drafts", "otter", "--json").json[0]["name"] == "head"
    results = cli("bench", "-m", "otter", "-n", 8, "--workload", "story", "--json").json["results"]
    assert [row["draft"] for row in results[:3]] == ["plain", "lookup", "head"]
    for command in (("ask", "hi"), ("bench",)):
        refused = cli(*command, "-m", "big", "-md", "head")
        assert refused.status == 1 and "big has no MTP head" in refused.err


@pytest.mark.parametrize("fault", [odd_models.FAILS_LATE, {"llama.block_count": 3}])
def test_bench_goes_on_without_a_draft_that_fails(home, cli, models, fault):
    tiny.write(home.paths.models / "hollow.gguf", metadata=fault)
    flags = ("-m", "big", "-md", "hollow", "-md", "small", "-n", 8, "--workload", "story")
    report = cli("bench", *flags, "--json").json
    assert {row["draft"] for row in report["results"]} == {"plain", "lookup", "small"}
    assert [row["draft"] for row in report["failed"]] == ["hollow"]
    assert "llama.cpp" in report["failed"][0]["reason"]


def test_rm_deletes_only_a_model_that_was_fetched(cli, models, home):
    home.owned.add(models["small"], [models["small"]], [])
    assert cli("rm", "small").status == 0 and not models["small"].exists()
    refused = cli("rm", "big")
    assert refused.status == 1 and "didn't fetch" in refused.err and models["big"].exists()


def test_a_table_lines_up_wide_characters(capsys):
    print_table(("name", ">size"), [("通义千问", "1"), ("qwen", "22")])
    assert capsys.readouterr().out == "name      size\n通义千问     1\nqwen        22\n"
