from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from blackbox_adapt.core.cores import map_over_cores


@pytest.fixture
def three_cores():
    usual = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(usual)


def test_each_part_gets_one_core_and_the_rest_of_the_program_keeps_all(three_cores):
    results = map_over_cores(lambda part: part * 10 + torch.get_num_threads(), torch.arange(6).split(1))
    assert torch.cat(results).tolist() == [1, 11, 21, 31, 41, 51]
    with ThreadPoolExecutor(1) as new_thread:
        assert torch.get_num_threads() == new_thread.submit(torch.get_num_threads).result() == 3
