"""
A live portfolio
================

The portfolio of least variance holds each asset in proportion to its row sum in the
precision matrix. Here that matrix is kept up to date from a panel as it really
arrives: with missing values, and with assets that are listed and delisted on the way.
"""

# %%
# Eight years of returns
# ----------------------
# Each of 60 assets follows the market and one of six sectors, and has noise of its own.
# A quarter are listed late, a few leave early, and 2% of the values are missing.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skshrink import OnlineShrinkageCovariance

rng = np.random.default_rng(0)
days = pd.bdate_range("2016-01-01", "2023-12-31")
tickers = [f"{sector}{number}" for sector in "ABCDEF" for number in range(10)]
market = rng.standard_t(5, (len(days), 1)) * rng.uniform(0.5, 1.5, 60)
sectors = rng.standard_t(5, (len(days), 6)).repeat(10, axis=1)
own = rng.standard_t(5, (len(days), 60)) * rng.uniform(0.7, 2.5, 60)
returns = pd.DataFrame(0.007 * (market + 1.2 * sectors + own), days, tickers)

panel = returns.mask(rng.random(returns.shape) < 0.02)
changing = rng.permutation(60)
for asset in changing[:15]:
    panel.iloc[: rng.integers(300, 1700), asset] = np.nan
for asset in changing[15:20]:
    panel.iloc[rng.integers(600, 1900) :, asset] = np.nan

# %%
# Learn each month, then rebalance
# --------------------------------
# A month's file has only the assets that traded, and ``reindex`` follows that list by
# name. The halflife is a duration, so the rows' dates decide how fast they decay.
# ``pair_counts_`` says how much is known about each asset: a new one is bought once it
# has about three months of history, or half as much as a short halflife retains.
model = OnlineShrinkageCovariance(halflife=pd.Timedelta(days=180))
model.fit(panel.loc["2016"].dropna(axis=1, how="all"))


def least_variance(covariance):
    weights = np.linalg.solve(covariance, np.ones(len(covariance)))
    return pd.Series(weights / weights.sum(), covariance.index)


gains = []
for _, month in panel.loc["2017":].groupby(pd.Grouper(freq="MS")):
    month = month.dropna(axis=1, how="all")
    covariance = model.reindex(month.columns).to_frame()
    counts = model.pair_counts_.diagonal()
    held = month.columns[counts >= min(60, counts.max() / 2)]
    last_year = panel.loc[panel.index < month.index[0], held].tail(252)
    portfolios = {
        "equal weights": pd.Series(1 / len(held), held),
        "pandas, last year": least_variance(last_year.cov()),
        "skshrink": least_variance(covariance.loc[held, held]),
    }
    gains.append(returns.loc[month.index, held] @ pd.DataFrame(portfolios))
    model.partial_fit(month)

# %%
# The risk that each portfolio ran
# --------------------------------
# pandas also estimates each pair from the days that it has, but it neither shrinks the
# result nor makes it positive definite. The right panel shows the sectors in the final
# correlations.
gains = pd.concat(gains)
yearly = 100 * np.sqrt(252) * gains.groupby(gains.index.year).std()
figure, (left, right) = plt.subplots(
    ncols=2, figsize=(10, 4), width_ratios=(3, 2), layout="constrained"
)
for name, risk in yearly.items():
    left.plot(risk, "o-", label=f"{name}: {risk.mean():.1f}%")
left.set(xlabel="year", ylabel="volatility out of sample, %", ylim=(0, None))
left.legend(loc="upper right")
correlations = model.to_frame("correlation")
image = right.imshow(correlations, vmin=0, vmax=0.7)
labelled = range(0, len(correlations), 6)
right.set_yticks(labelled, correlations.index[labelled])
right.set(xticks=[], title="correlations at the end")
figure.colorbar(image, shrink=0.8)
plt.show()
