import importlib
from itertools import pairwise

import pytest
import torch

from models.kernels import Adagrad, cpu


@pytest.fixture(params=["cpu", "gpu"])
def kernels(request):
    """Without a GPU, Triton's interpreter runs the GPU's kernels."""
    if request.param == "gpu":
        pytest.importorskip("triton")
    on_gpu = request.param == "gpu" and torch.cuda.is_available()
    return importlib.import_module(f"models.kernels.{request.param}"), "cuda" if on_gpu else "cpu"


def random_bags(generator, batch, fields, ids):
    lengths = torch.tensor([0, 1, 1, 1, 2, 5])[torch.randint(6, (batch * fields,), generator=generator)]
    starts = torch.cat([torch.zeros(1, dtype=torch.int64), lengths.cumsum(0)]) + 3  # a batch may begin anywhere
    return torch.randint(-1, ids, (int(starts[-1]) + 4,), generator=generator).int(), starts.int()


def plain_gather(table, rows, starts, batch, fields):
    padded = torch.cat([table, torch.zeros(1, table.shape[1])])
    bags = [padded[rows[a:b].long()].sum(0) / max(int(b - a), 1) for a, b in pairwise(starts)]
    pooled = torch.stack(bags).view(batch, -1, table.shape[1])
    return pooled[:, :fields, :-1], pooled[:, :, -1]


@pytest.mark.parametrize(("seed", "dim", "wide"), [(0, 16, 0), (1, 5, 2), (2, 1, 1), (3, 40, 0)])
@pytest.mark.parametrize("l1", [0.0, 0.8])
def test_kernels_match_plain_torch(kernels, seed, dim, wide, l1):
    module, device = kernels
    generator, batch, fields, ids = torch.Generator().manual_seed(seed), 9, 4, 30
    settings = Adagrad(0.05, 0.1, l1)
    expected = torch.randn(ids, dim + 1, generator=generator)
    expected[:, -1] = 0
    table, squares = expected.clone().to(device), torch.zeros(ids, 3, device=device)
    embedding_sums, weight_sums, z = torch.zeros(ids), torch.zeros(ids), torch.zeros(ids)
    update = module.Updater(settings)

    for _ in range(3):
        rows, starts = random_bags(generator, batch, fields + wide, ids)
        plain = plain_gather(expected.requires_grad_(), rows, starts, batch, fields)
        gathered = [torch.full(part.shape, 9.0, device=device) for part in plain]
        module.gather(table, rows.to(device), starts.to(device), *gathered)
        torch.testing.assert_close([part.cpu() for part in gathered], [part.detach() for part in plain])

        gradients = [torch.randn(part.shape, generator=generator) for part in plain]
        update(table, squares, rows.to(device), starts.to(device), *(g.to(device) for g in gradients))

        (gradient,) = torch.autograd.grad(plain, expected, gradients)
        expected = expected.detach()
        embedding_sums += gradient[:, :-1].square().mean(1)
        expected[:, :-1] -= 0.05 * gradient[:, :-1] / (settings.embedding_start + embedding_sums).sqrt()[:, None]
        # FTRL-Proximal as its paper states it. With l1 = 0 it is Adagrad.
        before = (settings.weight_start + weight_sums).sqrt() / 0.1
        weight_sums += gradient[:, -1].square()
        after = (settings.weight_start + weight_sums).sqrt() / 0.1
        z += gradient[:, -1] - (after - before) * expected[:, -1]
        expected[:, -1] = torch.where(z.abs() <= l1, 0, -(z - z.sign() * l1) / after)
        torch.testing.assert_close(table.cpu(), expected)
        assert torch.equal(table[:, -1].cpu() == 0, expected[:, -1] == 0)


@pytest.mark.parametrize("dim", [1, 5, 16, 40])
def test_pairwise_products_match_plain_torch(kernels, dim):
    module, device = kernels
    generator = torch.Generator().manual_seed(dim)
    v, gradient = (
        torch.randn(7, 5, dim, generator=generator).requires_grad_(),
        torch.randn(7, dim, generator=generator),
    )
    expected = sum(v[:, i] * v[:, j] for i in range(5) for j in range(i))

    pairs, totals = module.pool_pairs(v.detach().to(device))

    torch.testing.assert_close(pairs.cpu(), expected)
    found = module.pairs_gradient(v.detach().to(device), totals, gradient.to(device))
    torch.testing.assert_close(found.cpu(), torch.autograd.grad(expected, v, gradient)[0])


@pytest.mark.parametrize("dim", [3, 16, 70])
def test_bfloat16_is_rounded_as_torch_does(dim):
    table, rows = torch.randn(500, dim + 1, generator=torch.Generator().manual_seed(dim)), torch.arange(501).int()
    table[0, :3] = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, float("inf")])  # two ties
    embeddings = torch.empty(500, 1, dim, dtype=torch.bfloat16)
    cpu.gather(table, rows[:-1], rows, embeddings, torch.empty(500, 0))
    assert torch.equal(embeddings[:, 0], table[:, :-1].bfloat16())
