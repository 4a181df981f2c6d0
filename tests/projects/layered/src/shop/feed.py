import torch
from torch.utils.data import DataLoader, Dataset

from . import FEATURES

CACHE = []


class Rows(Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        return torch.rand(FEATURES), index % 4


def fill_cache(worker):
    CACHE.append(torch.ones(300 * 2**20, dtype=torch.uint8))


def loader(start_method):
    return DataLoader(
        Rows(), num_workers=2, worker_init_fn=fill_cache, multiprocessing_context=start_method
    )
