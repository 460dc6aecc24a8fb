import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import gedump


class Npu:
    """Refuses the calls in any order that CANN refuses, and a switch while launches are queued."""

    def __init__(self):
        self.state, self.is_queued, self.refuses_config = "off", True, False

    def synchronize(self):
        self.is_queued = False

    def init_dump(self):
        assert (self.state, self.is_queued) == ("off", False)
        self.state = "started"

    def set_dump(self, path):
        assert self.state == "started"
        settings = json.loads(Path(path).read_text())["dump"]
        if "dump_scene" in settings:
            self.state = settings["dump_scene"]
            return
        assert Path(settings["dump_path"]).is_dir()
        if self.refuses_config:
            raise RuntimeError("refused")
        self.state = "dumping"

    def finalize_dump(self):
        assert (self.state != "off", self.is_queued) == (True, False)
        self.state = "off"


@pytest.fixture
def npu(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(npu=Npu()))
    return sys.modules["torch_npu"].npu


def config(folder, **more):
    return {"dump": {"dump_path": str(folder / "new"), "dump_op_switch": "on", "dump_list": []} | more}


@pytest.mark.parametrize("failure", [None, "job", "config"])
def test_the_dump_is_on_inside_the_block_and_only_exceptions_are_dumped_after_it(npu, tmp_path, failure):
    (tmp_path / "acl.json").write_text(json.dumps(config(tmp_path)), encoding="utf-8-sig")
    npu.refuses_config, states = failure == "config", []
    try:
        with gedump.cann_dump(tmp_path / "acl.json"):
            npu.is_queued = True
            states.append(npu.state)
            if failure:
                raise RuntimeError(failure)
    except RuntimeError:
        states.append("raised")
    expected = {None: ["dumping"], "job": ["dumping", "raised"], "config": ["raised"]}
    assert (states, npu.state) == (expected[failure], "lite_exception")
    npu.refuses_config = False
    with gedump.cann_dump(config(tmp_path)):
        assert npu.state == "dumping"


def test_a_scene_from_the_environment_is_left_alone(npu, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_DUMP_SCENE", "aic_err_norm_dump")
    with gedump.cann_dump(config(tmp_path)):
        pass
    assert npu.state == "off"


def test_a_config_for_graph_mode_alone_is_refused_and_explained(npu, cli, tmp_path):
    document = config(tmp_path, dump_level="op", dump_list=[{}])
    with pytest.raises(gedump.ConfigError, match="switches it off"), gedump.cann_dump(document):
        pass
    (tmp_path / "acl.json").write_text(json.dumps(document))
    graph, eager = cli("config", tmp_path / "acl.json").stdout.split("In eager mode")
    assert ("every operator" in graph, "switches it off" in eager) == (True, True)
