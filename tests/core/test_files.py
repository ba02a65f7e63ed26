"""Writing when the disk is full."""

import errno
import io
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from dagplan.core.files import atomic_path


class FullDisk(io.FileIO):
    def write(self, data):
        if self.tell() + len(data) > 1000:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(bytes(5000)),
        lambda file: torch.save(torch.zeros(5000), file),
        lambda file: pq.write_table(pa.table({"a": range(5000)}), file),
    ],
)
def test_a_full_disk_is_named_with_the_file_and_the_old_file_stays(tmp_path, write):
    path = tmp_path / "last.ckpt"
    path.write_text("old")
    message = f"No space left on device: '{re.escape(str(path))}'"
    with pytest.raises(OSError, match=message), atomic_path(path) as partial, FullDisk(partial, "w") as file:
        write(file)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_fault_in_another_file_keeps_its_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"), atomic_path(tmp_path / "out.csv"):
        (tmp_path / "absent").read_text()
