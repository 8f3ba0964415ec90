import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sbnp_fast.models import SBNP, fit, load

SAVED = Path(__file__).with_name("saved")


def test_round_trip(make_model, tasks, tmp_path, predict):
    model, (x, y) = make_model(np.int64(1)).double(), tasks[-1]
    fit(model, [(x + 2000, y)], 2)
    model.save(tmp_path / "model.pt")
    loaded = load(str(tmp_path / "model.pt"))
    assert type(loaded) is type(model)
    want, got = (predict(m, x + 2000, y, x + 2000) for m in (model, loaded))
    assert torch.equal(got.loc, want.loc) and torch.equal(got.scale, want.scale)
    assert torch.load(tmp_path / "model.pt", weights_only=True)["version"] == 1


def test_a_state_dict_carries_whether_the_decoder_is_bayesian(predict):
    model, other = SBNP(width=8), SBNP(width=8, seed=1)
    model.adapt(lambda generator: tuple(torch.rand(2, 4, 5, 1, generator=generator)))
    other.load_state_dict(model.state_dict())
    assert torch.equal(*(predict(m, [0.0], [1.0], [2.0]).loc for m in (model, other)))


@pytest.mark.parametrize("name", ["sbnp", "paper", "np", "lvbnn"])
def test_files_of_version_1_still_mean_the_same(name):
    """Never regenerate these files: they stand for the ones that users hold."""
    model, want = load(SAVED / f"{name}-v1.pt"), np.loadtxt(SAVED / f"{name}-v1.txt")
    predictive = model([2001.0, 2006.0], [5.0, 30.0], [2000.0, 2004.0, 2009.0], draws=20_000)
    got = torch.cat([predictive.mean, predictive.stddev], 1).detach().numpy()
    assert (np.abs(got - want) < 0.04 * want[:, 1:]).all()  # over five standard errors


def test_damage_is_noticed(tmp_path):
    path, model = tmp_path / "model.pt", SBNP.paper()
    model.save(path)
    whole = path.read_bytes()
    in_weights = whole.index(model.networks.head.weight.detach().numpy().tobytes()) + 9
    flipped = whole[:in_weights] + bytes([whole[in_weights] ^ 1]) + whole[in_weights + 1 :]
    attributes = whole.rindex(b"archive/data/0") - 8  # of a record in the zip's index
    as_directory = whole[:attributes] + b"\x10" + whole[attributes + 1 :]
    for data in (b"", b"text", whole[:-30], whole[: len(whole) // 2], flipped, as_directory):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"model\.pt is damaged"):
            load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "format version 2.*upgrade"),
        ({"format": None}, "not an sbnp-fast model"),
        ({"state": {}}, "does not describe a SBNP"),
        ({"config": Path()}, "damaged, or is not"),  # an object, which must not be unpickled
    ],
)
def test_foreign_files(tmp_path, change, message):
    path = tmp_path / "model.pt"
    SBNP.paper().save(path)
    torch.save(torch.load(path) | change, path)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_a_subclass_needs_its_class(tmp_path):
    class Mine(SBNP):
        pass

    Mine().save(tmp_path / "mine.pt")
    with pytest.raises(ValueError, match="pass its class"):
        load(tmp_path / "mine.pt")
    assert type(load(tmp_path / "mine.pt", Mine)) is Mine


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    old = SBNP.paper()
    old.save(tmp_path / "model.pt")

    def full_disk(contents, file):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(torch, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        SBNP.paper(seed=1).save(tmp_path / "model.pt")
    assert os.listdir(tmp_path) == ["model.pt"]
    assert_close(load(tmp_path / "model.pt").state_dict(), old.state_dict())


@pytest.mark.skipif(os.name != "posix", reason="no permission bits")
def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "model.pt"
    path.touch(0o600)
    SBNP.paper().save(path)
    assert path.stat().st_mode & 0o777 == 0o600
