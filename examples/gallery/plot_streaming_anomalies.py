"""
Monitoring sensors
==================

Twelve sensors follow three latent factors. A fault that is small for each sensor can
still break the relations between them. The detector raises an alarm, identifies the
sensor, and does not learn the fault.
"""

# %%
# The stream
# ----------
# The sensors have units of their own, drift slowly, and drop 2% of their readings.
# Sensor 8 has one spike. Sensor 3 is later off by little more than one standard
# deviation for 400 rows. At the end, the plant moves to a new set point, which shows in
# sensor 10.
import matplotlib.pyplot as plt
import numpy as np

from skshrink.outliers import OnlineOutlierDetector

rng = np.random.default_rng(0)
n_rows, n_sensors, start = 3000, 12, 500
X = rng.normal(size=(n_rows, 3)) @ rng.normal(size=(3, n_sensors))
X = X / X.std(axis=0) + 0.15 * rng.normal(size=X.shape)
X += np.outer(np.linspace(0, 0.5, n_rows), rng.normal(size=n_sensors))
X[800, 8] += 6
X[1200:1600, 3] += 1.3
X[2100:, 10] -= 2
X *= 10.0 ** rng.integers(-2, 4, n_sensors)
X[rng.random(X.shape) < 0.02] = np.nan

# %%
# Score, then learn
# -----------------
# Every row goes to ``partial_fit``, which learns only from the inliers. After 300
# rows of alarms, an operator confirms the new set point by passing them as trusted.
detector = OnlineOutlierDetector().fit(X[:start])
distances, thresholds, faulty_sensors = np.full((3, n_rows), np.nan)
for i in range(start, n_rows):
    row = X[[i]]
    distances[i], thresholds[i] = -detector.score_samples(row)[0], -detector.offset_
    if distances[i] > thresholds[i]:
        faulty_sensors[i] = detector.contributions(row).argmax()
    detector.partial_fit(row)
    if i == 2400:
        detector.partial_fit(X[2100:2400], trusted=True)

# %%
# Scores, threshold and contributions
# -----------------------------------
# The lasting fault alarms to its last row, and hardly moves the threshold. The
# scattered alarms are the false ones that ``false_alarm_rate`` allows.
figure, (top, bottom) = plt.subplots(
    2, sharex=True, figsize=(9, 5), height_ratios=(3, 2), layout="constrained"
)
colors = np.where(distances > thresholds, "tab:red", "tab:gray")
top.scatter(range(n_rows), distances, s=4, c=colors)
top.plot(thresholds, color="black", label="threshold")
top.axvline(2400, linestyle="--", label="new set point trusted")
top.set_yscale("log")
top.set_yticks([2, 5, 10, 20], ["2", "5", "10", "20"])
top.set(ylabel="Mahalanobis distance", ylim=(1.5, None))
top.minorticks_off()
top.legend(loc="upper right")
bottom.plot(faulty_sensors, "|", color="tab:red")
bottom.set(xlabel="row", ylabel="largest contribution", yticks=range(0, n_sensors, 2))
plt.show()
