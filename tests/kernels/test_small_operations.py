"""Sums, products, norms, the soft cap and the ranking of experts, against numpy."""

import numpy as np
import pytest

from tests.kernels.test_recurrent import with_integers
from tui.native.graph import Graph

pytestmark = pytest.mark.usefixtures("own_kernels")


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize(("name", "twin"), [("ggml_add", np.add), ("ggml_mul", np.multiply)])
@pytest.mark.parametrize("size", [5, 67, 2051])  # the last is shared among the threads
@pytest.mark.parametrize("repeats", [(1, 1, 1), (2, 1, 1), (1, 3, 4), (2, 3, 2)])
def test_the_second_operand_is_repeated_to_fit(name, twin, size, repeats):
    first = draw(2, 3, 4, size)
    for columns in (size, 1):
        second = draw(*(np.array([2, 3, 4]) // repeats), columns)
        with Graph() as graph:
            found = graph.compute(graph.operation(name, *map(graph.tensor, (first, second))), 3)
        assert np.array_equal(found, twin(first, np.tile(second, (*repeats, 1))))


@pytest.mark.parametrize("size", [64, 70, 16400])  # the second norm is left to ggml
def test_a_norm_and_the_product_after_it_still_run_what_follows(size):
    rows, weights = draw(3, size), draw(size)
    with Graph() as graph:
        normed = graph.operation("ggml_rms_norm", graph.tensor(rows), numbers=[0.25])
        product = graph.operation("ggml_mul", normed, graph.tensor(weights))
        found = graph.compute(graph.operation("ggml_add", product, graph.tensor(rows)), 2)
    expected = rows / np.sqrt((rows**2).mean(1, keepdims=True) + 0.25) * weights + rows
    np.testing.assert_allclose(found[0, 0], expected, atol=1e-5)


def test_each_expert_adds_its_own_bias():
    rows, biases, ids = draw(3, 2, 21), draw(5, 21), np.int32([[4, 0], [1, 1], [2, 3]])
    with Graph() as graph:
        added = graph.operation("ggml_add_id", *map(graph.tensor, (rows, biases, ids)))
        assert np.array_equal(graph.compute(added, 2)[0], rows + biases[ids])


def test_logits_are_capped_to_within_rounding():
    logits = draw(2, 8200) * np.float32(10) ** np.linspace(-8, 2, 8200, dtype=np.float32)
    logits[0, :4] = 0, np.inf, -np.inf, np.nan
    with Graph() as graph:
        found = graph.compute(graph.operation("ggml_tanh", graph.tensor(logits)), 3)[0, 0]
    np.testing.assert_allclose(found, np.tanh(logits.astype(np.float64)), rtol=3e-7)


def rank(scores):
    with Graph() as graph:
        order = with_integers(graph, "ggml_argsort", [graph.tensor(scores)], [1])
        return graph.compute(order, 2)[0, 0].view(np.int32)


@pytest.mark.parametrize("experts", [8, 128, 512])
def test_experts_are_ranked_and_equal_ones_keep_their_order(experts):
    scores = draw(4, experts)
    scores[1], scores[2, ::2] = np.round(scores[1]) + 0.5, -np.inf
    assert np.array_equal(rank(scores), np.argsort(-scores, kind="stable"))
    scores[:, ::3] = np.nan
    assert (np.sort(rank(scores)) == np.arange(experts)).all()
