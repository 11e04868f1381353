import errno
import os
import stat

import pytest

import bayesreg as br
from bayesreg.io.atomic import write_atomically


def test_file_appears_only_after_a_complete_write(tmp_path):
    target = tmp_path / "new" / "file.txt"
    with write_atomically(target) as temporary:
        temporary.write_text("whole")
        assert not target.exists()
    assert [path.read_text() for path in target.parent.iterdir()] == ["whole"]


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(OSError(errno.ENOSPC, "No space left"), br.BayesregError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_failed_write_leaves_only_the_original_file(tmp_path, error, expected_type):
    target = tmp_path / "file.txt"
    target.write_text("older")
    with pytest.raises(expected_type), write_atomically(target) as temporary:
        temporary.write_text("half")
        raise error
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_directory_at_the_target_path_is_an_error(tmp_path):
    (tmp_path / "taken").mkdir()
    with (
        pytest.raises(br.BayesregError, match=r"Cannot write .*taken"),
        write_atomically(tmp_path / "taken") as temporary,
    ):
        temporary.write_text("text")


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400, 0o664], ids=oct)
def test_mode_is_kept_and_is_never_wider_during_the_write(tmp_path, mode):
    target = tmp_path / "file.txt"
    target.write_text("older")
    target.chmod(mode)
    os.utime(target, (0, 0))
    with write_atomically(target) as temporary:
        temporary.write_text("newer")
        assert get_mode(temporary) == 0o600
    assert (target.read_text(), get_mode(target)) == ("newer", mode)
    assert target.stat().st_mtime > 0


def test_new_file_gets_the_default_mode(tmp_path):
    (tmp_path / "plain.txt").write_text("text")
    br.Model("y ~ x").to_yaml(tmp_path / "model.yaml")
    assert get_mode(tmp_path / "model.yaml") == get_mode(tmp_path / "plain.txt")


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="Only root may change the owner.")
def test_owner_and_the_group_are_kept(tmp_path):
    target = tmp_path / "model.yaml"
    target.touch()
    os.chown(target, 1234, 5678)
    br.Model("y ~ x").to_yaml(target)
    assert (target.stat().st_uid, target.stat().st_gid) == (1234, 5678)


@pytest.mark.parametrize("method", ["save", "report"])
def test_result_is_written_through_a_symbolic_link(tmp_path, method):
    fit = br.fit("y ~ x", {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.3, 3.8, 5.2, 5.9]}, seed=1)
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to("target")
    getattr(fit, method)(link)
    assert link.is_symlink()
    assert target.stat().st_size > 1000
    assert get_mode(target) == 0o600


def test_dangling_link_gets_its_target_and_a_loop_is_an_error(tmp_path):
    (tmp_path / "dangling").symlink_to("target")
    (tmp_path / "loop").symlink_to("loop")
    assert br.Model("y ~ x").to_yaml(tmp_path / "dangling") == (tmp_path / "target").read_text()
    with pytest.raises(br.BayesregError, match=r"Cannot write .*loop"):
        br.Model("y ~ x").to_yaml(tmp_path / "loop")


def test_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert br.Model("y ~ x").to_yaml(pipe) == reader.read()
    assert pipe.is_fifo()
