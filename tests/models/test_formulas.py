"""Each network against its paper's formula, written as loops over one row."""

from itertools import combinations

import pytest
import torch
from torch import relu

from models.config import Architecture, Shape
from models.model import build_network, embedding_width
from models.networks import NETWORKS

FIELDS, DIM = 4, 3
SHAPE = Shape(FIELDS, DIM, layers=(5, 4), user=1, item=3, scaled=(2,))
PAIRS = list(combinations(range(FIELDS), 2))


def dense(layer, x):
    return layer.weight @ x + (0 if layer.bias is None else layer.bias)


def hidden(layers, x):
    for layer in list(layers)[::2]:
        x = relu(dense(layer, x))
    return x


def mlp(network, x):
    return dense(network.output, hidden(network.hidden, x.flatten()))[0]


def multi_mlp(network, *inputs):
    weight = torch.cat([layer.weight for layer in network.first], dim=1)
    return mlp(network.rest, relu(weight @ torch.cat([x.flatten() for x in inputs]) + network.first[0].bias))


def layer_norm(layer, x):
    return (x - x.mean()) / (x.var(correction=0) + layer.eps).sqrt() * layer.weight + layer.bias


def inner(v):
    return torch.stack([v[i] @ v[j] for i, j in PAIRS])


def pooled(v):
    return sum(v[i] * v[j] for i, j in PAIRS)


def first_order(n, w):
    return n.linear.bias + w.sum()


def afm(n, v, w, x):
    scores = torch.cat([dense(n.attention[2], relu(dense(n.attention[0], v[i] * v[j]))) for i, j in PAIRS])
    attended = sum(a * v[i] * v[j] for a, (i, j) in zip(scores.softmax(0), PAIRS, strict=True))
    return first_order(n, w) + len(PAIRS) * n.projection @ attended


def deep_crossing(n, v, w, x):
    x = torch.cat([v.flatten(), x])
    for first, _, second in n.units:
        x = relu(x + dense(second, relu(dense(first, x))))
    return dense(n.output, x)[0]


def crossed(cross):
    def formula(n, v, w, x):
        x = first = torch.cat([v.flatten(), x])
        for layer in n.crosses:
            x = cross(layer, first, x) + x
        return dense(n.output, x)[0] + mlp(n.deep, first)

    return formula


def xdeepfm(n, v, w, x):
    maps, totals = list(v), []
    for weights in n.compressions:
        maps = [sum(h[i, j] * maps[i] * v[j] for i in range(len(maps)) for j in range(FIELDS)) for h in weights]
        totals += [one.sum() for one in maps]
    return first_order(n, w) + mlp(n.deep, v) + dense(n.output, torch.stack(totals))[0]


def dlrm(n, v, w, x):
    bottom = hidden(n.bottom, torch.cat([w, x]))
    return multi_mlp(n.top, bottom, inner(v), torch.stack([bottom @ one for one in v]))


def masknet(n, v, w, x):
    x = torch.cat([layer_norm(n.norm, one) for one in v])
    for block in n.blocks:
        mask = dense(block.mask[2], relu(dense(block.mask[0], v.flatten())))
        x = relu(layer_norm(block.hidden[1], dense(block.hidden[0], mask * x)))
    return dense(n.output, x)[0]


def gmf(n, v, w, x):
    return n.bias + n.projection @ ((v[1] + 0.5) * (v[3] + 0.5))


def neuralcf(n, v, w, x):
    return mlp(n.deep, v[[1, 3]])


FORMULAS = {
    "lr": lambda n, v, w, x: n.bias + w.sum(),
    "fm": lambda n, v, w, x: first_order(n, w) + inner(v).sum(),
    "ffm": lambda n, v, w, x: first_order(n, w) + sum(v[i].chunk(FIELDS)[j] @ v[j].chunk(FIELDS)[i] for i, j in PAIRS),
    "fwfm": lambda n, v, w, x: first_order(n, w) + n.pair_weights @ inner(v),
    "afm": afm,
    "nfm": lambda n, v, w, x: first_order(n, w) + mlp(n.deep, pooled(v)),
    "fnn": lambda n, v, w, x: multi_mlp(n.deep, v, w),
    "ipnn": lambda n, v, w, x: multi_mlp(n.deep, v, inner(v)),
    "opnn": lambda n, v, w, x: multi_mlp(n.deep, v, sum(torch.outer(a, b) for a in v for b in v)),
    "deepfm": lambda n, v, w, x: n.bias + w.sum() + inner(v).sum() + mlp(n, v),
    "wide_deep": lambda n, v, w, x: n.bias + n.wide_weight * w.sum() + n.deep_weight * mlp(n.deep, v),
    "deep_crossing": deep_crossing,
    "dcn": crossed(lambda layer, first, x: torch.outer(first, x) @ layer.weight.weight[0] + layer.bias),
    "dcn_v2": crossed(lambda layer, first, x: first * dense(layer.linear, x)),
    "mf": lambda n, v, w, x: n.bias + w[1] + w[3] + v[1] @ v[3],
    "gmf": gmf,
    "neuralcf": neuralcf,
    "neumf": lambda n, v, w, x: gmf(n.gmf, v[:, :DIM], w, x) + neuralcf(n.mlp, v[:, DIM:], w, x),
    "xdeepfm": xdeepfm,
    "dlrm": dlrm,
    "masknet": masknet,
}


def randomized(name, shape=SHAPE, **options):
    network, generator = (
        build_network(Architecture(name, shape, options), 0).double(),
        torch.Generator().manual_seed(0),
    )
    for parameter in network.requires_grad_(False).parameters():
        parameter.normal_(0.1, 0.5, generator=generator)
    return network


def check(network, formula):
    generator = torch.Generator().manual_seed(1)
    shapes = (6, FIELDS, embedding_width(network, SHAPE)), (6, FIELDS), (6, 1)
    inputs = [torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes]
    arguments = network.forward.__code__.co_argcount - 1
    expected = torch.stack([formula(network, *row) for row in zip(*inputs, strict=True)])
    assert expected.std() > 1e-3
    torch.testing.assert_close(network(*inputs[:arguments]), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_forward_is_the_formula(name):
    check(randomized(name, **({"pretrain_rows": 0} if name == "fnn" else {})), FORMULAS[name])


def test_deepfm_variants():
    check(randomized("deepfm", use_deep=False), lambda n, v, w, x: n.bias + w.sum() + inner(v).sum())
    check(randomized("deepfm", use_fm=False), lambda n, v, w, x: n.bias + mlp(n, v))
    check(
        randomized("deepfm", output="learned"),
        lambda n, v, w, x: n.bias + n.first_order @ w + n.second_order @ pooled(v) + mlp(n, v),
    )


def test_fnn_is_an_fm_during_its_first_stretch_and_an_mlp_after_the_second():
    network = randomized("fnn", pretrain_rows=100)
    network.rows_trained += 99
    check(network, lambda n, v, w, x: FORMULAS["fm"](n.fm, v, w, x))
    network.rows_trained += 101
    check(network, FORMULAS["fnn"])


def test_afm_nfm_and_fwfm_reduce_to_fm():
    even_attention = randomized("afm")
    even_attention.attention[2].weight.zero_()
    even_attention.projection.fill_(1)
    no_layers = randomized("nfm", Shape(FIELDS, DIM, layers=()))
    no_layers.deep.output.weight.fill_(1)
    even_pairs = randomized("fwfm")
    even_pairs.pair_weights.fill_(1)

    for network in (even_attention, no_layers, even_pairs):
        check(network, FORMULAS["fm"])
