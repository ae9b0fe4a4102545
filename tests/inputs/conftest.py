import json

import numpy as np
import pytest
import torch


@pytest.fixture
def save(tmp_path):
    """Write each of `saves` in turn to one file, in the format of its suffix."""

    def run(suffix, *saves):
        path = tmp_path / f"input.{suffix}"
        with path.open("wb") as file:
            for data in saves:
                if isinstance(data, bytes):
                    file.write(data)
                elif suffix.lower() == "pt":
                    torch.save(data, file)
                elif suffix.lower() == "npy":
                    np.save(file, data)
                elif suffix.lower() == "npz":
                    np.savez_compressed(file, **data)
                else:
                    file.write(json.dumps(data).encode())
        return path

    return run
