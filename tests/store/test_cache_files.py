import pytest

from tui.base import files
from tui.store import kernel_speeds


def test_no_flipped_bit_gives_another_value(tmp_path):
    path, value = tmp_path / "cache.json", {"widths": [1, 4, 16]}
    files.write_cache(path, value)
    assert files.read_cache(path, dict[str, list[int]]) == value
    whole = path.read_bytes()
    for at in range(len(whole)):
        for bit in range(8):
            path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :])
            assert files.read_cache(path, dict[str, list[int]]) is None


def test_kernel_speeds_without_a_checksum_keep_their_values_and_gain_one(tmp_path):
    (path := tmp_path / "kernels.json").write_text('{"Q8_0, cpu":1.25}')
    assert kernel_speeds.read(path) == kernel_speeds.read(path) == {"Q8_0, cpu": 1.25}
    path.write_text(path.read_text().replace("1.25", "0.25"))
    assert kernel_speeds.read(path) == {}


@pytest.mark.parametrize("content", ["", "[]", '{"a":"b"}'])
def test_damaged_kernel_speeds_are_empty(tmp_path, content):
    (tmp_path / "kernels.json").write_text(content)
    assert kernel_speeds.read(tmp_path / "kernels.json") == {}
