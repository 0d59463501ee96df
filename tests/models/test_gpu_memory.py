import numpy as np
import pytest
import torch

from models.config import Architecture, ModelError, Shape
from models.model import Model, explaining_gpu_memory


def test_running_out_of_gpu_memory_names_the_settings(gpu):
    model = Model(Architecture("fm", Shape(2, dim=2**20)), torch.device(gpu))
    with pytest.raises(ModelError, match=r"lower ids\.memory"), explaining_gpu_memory():
        model.table.add(np.arange(1, 2**20))
