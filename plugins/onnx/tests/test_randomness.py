"""Random ops follow their distributions."""

from statistics import NormalDist

import numpy as np
import pytest

import qnnkit

from .helpers import parse

COUNT = 4000
SHARES = (np.arange(COUNT) + 0.5) / COUNT


@pytest.mark.parametrize("backend", ["cpu", "htp"])
@pytest.mark.parametrize(
    ("call", "share_below"),
    [
        ("RandomUniformLike<low=-2.0, high=6.0>(x)", lambda y: (y + 2) / 8),
        ("RandomUniform<shape=[2,2000], seed=3.0>()", lambda y: y),
        ("RandomNormalLike<mean=1.0, scale=3.0>(x)", NormalDist(1, 3).cdf),
        ("RandomNormal<shape=[2,2000], seed=3.0>()", NormalDist().cdf),
    ],
)
def test_each_run_draws_new_numbers_from_the_distribution(backend, call, share_below):
    model = qnnkit.load(parse("(float[2,n] x) => (float y)", f"y = {call}"), backend)
    first, second = (model.run({"x": np.zeros((2, COUNT // 2))})["y"] for _ in range(2))
    assert first.shape == (2, COUNT // 2)
    assert np.abs([share_below(each) for each in np.sort(first.ravel())] - SHARES).max() < 0.035
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.06


@pytest.mark.parametrize("backend", ["cpu", "htp"])
@pytest.mark.parametrize("seed", ["", "<seed=3.0>"])
def test_each_step_of_a_loop_draws_its_own_numbers(backend, seed):
    body = f"""y = Loop(three, "") <body = step (int64 i, bool going) => (bool more, float noise) {{
        more = Identity(going)
        noise = RandomNormalLike{seed}(x)
    }}>"""
    model = qnnkit.load(parse("(float[n] x) => (float y)", body, three=3), backend)
    assert np.abs(np.corrcoef(model.run({"x": np.zeros(COUNT)})["y"]) - np.eye(3)).max() < 0.06
