"""
A CSV file in chunks
====================

A file with text, dates, missing values and an id column goes from ``pandas.read_csv``
straight into a model, a chunk at a time.
"""

# %%
# The file lists parcels, and whether each arrived late. Some weights are missing.
# Halfway through, two new carriers start: one is quick, and one slow with heavy loads.
import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder

from skshrink import OnlineDiscriminantAnalysis, make_stream_pipeline
from skshrink.preprocessing import TableEncoder

rng = np.random.default_rng(0)
n_rows, chunk_rows = 12_000, 500
n_carriers = np.where(np.arange(n_rows) < n_rows // 2, 2, 4)
carrier = np.array(["post", "van", "drone", "barge"])[rng.integers(n_carriers)]
km, kg = rng.gamma(3, 100, n_rows).round(), rng.gamma(2, 3, n_rows).round(1)
days = km / 100 + rng.normal(0, 0.3, n_rows)
days += np.select(
    [carrier == "van", carrier == "drone", carrier == "barge"], [-1, -4, kg]
)
parcels = pd.DataFrame(
    {
        "parcel": [f"P{number:05}" for number in range(n_rows)],
        "sent": pd.date_range("2024-01-01", periods=n_rows, freq="h"),
        "carrier": carrier,
        "km": km,
        "kg": np.where(rng.random(n_rows) < 0.1, np.nan, kg),
        "late": days > 2.5,
    }
)
text = parcels.to_csv(index=False)
print(text[:250])


# %%
# Each chunk is predicted before it is learned, so every score is on unseen rows.
def learn_file(encoder):
    model = make_stream_pipeline(encoder, OnlineDiscriminantAnalysis())
    scores = []
    for number, chunk in enumerate(
        pd.read_csv(io.StringIO(text), chunksize=chunk_rows)
    ):
        late = chunk.pop("late")
        if number:
            scores.append(model.score(chunk, late))
        model.partial_fit(chunk, late)
    return model, scores


model, scores = learn_file(TableEncoder(column_kinds={"parcel": "drop"}))

# %%
# The encoder inferred the kinds of the other columns. The new carriers
# were learned long after the warm-up.
print(model[0].kinds_)
print(model[0].categories_)

# %%
# A ``OneHotEncoder`` knows only the carriers of the warm-up, so to it the two new ones
# look the same permanently.
by_hand = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), ["carrier"]), ("passthrough", ["km", "kg"])
)
_, scores_by_hand = learn_file(by_hand)

rows = chunk_rows * np.arange(1, len(scores) + 1)
_, ax = plt.subplots(figsize=(7, 3.5), layout="constrained")
ax.plot(rows, scores, "o-", label="TableEncoder")
ax.plot(rows, scores_by_hand, "s-", label="OneHotEncoder")
ax.axvline(n_rows // 2, color="grey", linestyle=":", label="two new carriers")
ax.set(xlabel="rows learned", ylabel="accuracy on the next chunk")
ax.legend()
plt.show()
