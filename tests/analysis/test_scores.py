"""ARI and accuracy, against scikit-learn and SciPy's dense assignment."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

from coexdbscan.analysis import accuracy, adjusted_rand
from coexdbscan.errors import JobError


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(-1, 4), st.integers(-1, 7)), min_size=1, max_size=40))
def test_scores_equal_the_references(rows):
    truth, labels = np.transpose(rows)
    assert adjusted_rand(truth, labels) == pytest.approx(adjusted_rand_score(truth, labels))
    table = contingency_matrix(truth, labels)
    best = table[linear_sum_assignment(table, maximize=True)].sum()
    assert accuracy(truth, labels) == accuracy(labels, truth) == best / len(rows)


def test_many_rows_and_many_clusters():
    rows = np.arange(300_000)
    assert adjusted_rand(rows % 2, rows % 4) == pytest.approx(0.5, abs=1e-4)
    assert accuracy(rows // 6, rows // 3) == 0.5


def test_names_are_labels_and_gaps_are_not():
    assert accuracy(["sea", "sea", "land"], [1, 1, 1]) == 2 / 3
    with pytest.raises(JobError, match="row 1 has no label"):
        adjusted_rand([0, np.nan], [0, 0])
    with pytest.raises(JobError, match="expected 2 labels"):
        adjusted_rand([0, 1], [0])
