"""A run of the example that reconciles a long table."""

import numpy as np
from forecasts import SHOPS, plot_fans, reconcile, simulate


def test_each_row_of_the_long_table_gets_its_own_series_and_month():
    past, future = simulate()
    result = reconcile(past, future.sample(frac=1, random_state=0))
    wide = result.pivot(index="ds", columns="unique_id", values="reconciled")
    np.testing.assert_allclose(wide["total"], wide[SHOPS].sum(axis=1))
    assert np.corrcoef(result["model"], result["reconciled"])[0, 1] > 0.98
    assert (np.diff(result.filter(like="q").iloc[:, 1:], axis=1) >= 0).all()
    assert result["q5"].min() == 0 and len(plot_fans(past, result).axes) == 4
