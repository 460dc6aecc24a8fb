import dataclasses
import json

import pytest

from gedump import ConfigError, DumpConfig


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content):
    with open("acl.json", "wb") as file:
        file.write(
            content if isinstance(content, bytes) else json.dumps({"dump": content}, indent=1).encode()
        )
    return "acl.json"


def test_every_case_agrees_with_the_vendors_parsers(data, monkeypatch):
    cases = json.loads((data / "config-cases.json").read_text())
    for case in cases["cases"] if isinstance(cases, dict) else cases:
        path, expect = saved(json.dumps(case["config"]).encode()), case["expect"]
        with monkeypatch.context() as patch:
            for name, value in case.get("env", {}).items():
                patch.setenv(name, value)
            if not expect["valid"]:
                with pytest.raises(ConfigError):
                    DumpConfig.load(path)
                continue
            config = DumpConfig.load(path)
        found = {mode: getattr(config, f"{mode}_enabled") for mode in ("data", "overflow", "exception")}
        found["ops"] = {name: config.selects(name, "tinynet") for name in expect.get("ops", {})}
        found["steps"] = {step: config.dumps_step(int(step)) for step in expect.get("steps", {})}
        assert found | {"valid": True} == {"ops": {}, "steps": {}} | expect, case["name"]


def test_a_bom_and_crlf_change_nothing_and_a_config_cannot_change():
    text = json.dumps(
        {"dump": {"dump_path": ".", "dump_list": [{"layer": ["卷积"]}]}}, indent=1, ensure_ascii=False
    )
    clean = DumpConfig.load(saved(text.encode()))
    assert DumpConfig.load(saved(text.replace("\n", "\r\n").encode("utf-8-sig"))) == clean
    assert not DumpConfig.load(saved(b"")).data_enabled
    with pytest.raises(dataclasses.FrozenInstanceError):
        clean.data_enabled = False


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"dump_path": ".", "dump_mode": "both"}, 'dump_mode: \'both\'.*"input", "output", "all"'),
        ({"dump_list": [{"layer": "fc"}]}, r"dump_list\[0\].layer: expected `array`, got a string"),
        ({"dump_step": 4}, "dump_step: expected a string in quotes, got a number"),
        ({"dump_path": ".", "dump_list": [{}], "dump_step": "9" * 30}, "64-bit"),
        ({"dump_path": ".", "dump_debug": "on", "dump_step": "x"}, "dump_step"),
        ({"dump_path": ".", "dump_list": [{}], "dump_status": 1}, "dump_status"),
        (b'{"dump": {"dump_path": ".",\n}}', r"line \d, column"),
        ("{}".encode("utf-16"), "UTF-8"),
        (b"[" * 11 + b"]" * 11, "10 deep"),
        (b"[" * 100000, "10 deep"),
        (b" " * (11 << 20), "10 MiB"),
    ],
    ids=range(11),
)
def test_a_refusal_names_the_key_and_the_cause(cli, content, message):
    with pytest.raises(ConfigError, match=f"acl.json: .*{message}"):
        DumpConfig.load(saved(content))
    assert cli("config", "acl.json").exit_code == 2


def test_without_check_paths_no_directory_is_needed_or_made(tmp_path, monkeypatch):
    monkeypatch.setenv("NPU_COLLECT_PATH", "collect")
    assert DumpConfig.load(
        saved({"dump_path": "absent", "dump_list": [{}]}), check_paths=False
    ).exception_enabled
    assert [path.name for path in tmp_path.iterdir()] == ["acl.json"]
    assert DumpConfig.load(saved({})).exception_enabled
    assert (tmp_path / "collect").is_dir()


def test_the_command_says_what_is_dumped_and_where(cli):
    settings = {"dump_path": ".", "dump_mode": "all", "dump_step": "0|5-9", "dump_list": [{"layer": ["fc6"]}]}
    result = cli("config", saved(settings))
    assert (result.exit_code, result.stderr) == (0, "")
    assert all(part in result.stdout for part in ("inputs and outputs", "fc6", "0, 5-9", "./<start time>/"))


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"dump_lsit": [{}]}, 'did you mean "dump_list"'),
        ({"dump_list": [{"layers": ["a"]}]}, 'did you mean "layer"'),
        ({}, "switches nothing on"),
        ({"dump_list": [{"model_name": "m"}]}, "OM2 executor ignores model_name"),
        ({"dump_list": [{"layer": ["attn*"]}]}, "no wildcards"),
        ({"dump_list": [{}], "dump_path": "/absent/here"}, "does not exist on this machine"),
    ],
)
def test_the_command_warns_of_what_cann_accepts_silently(cli, settings, warning):
    result = cli("config", saved({"dump_path": "."} | settings))
    assert (result.exit_code, warning in result.stderr) == (0, True)


def test_the_command_warns_of_a_variable_that_suppresses_the_file(cli, monkeypatch):
    monkeypatch.setenv("ASCEND_DUMP_SCENE", "aic_err_brief_dump")
    result = cli("config", saved({"dump_path": ".", "dump_list": [{}]}))
    assert "ASCEND_DUMP_SCENE is set" in result.stderr
    assert "exception dump" in result.stdout
