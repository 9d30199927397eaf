"""The README's picture: one pass over MNIST, two digits at a time, with no task ids."""

from matplotlib.figure import Figure
from shared import arguments, load, print_table, save
from sklearn.neural_network import MLPClassifier

from skshrink import ClusterSelectClassifier, PCPClassifier
from skshrink.evaluation import StreamAccuracyDisplay, evaluate_scenario, split_by_class


def main():
    options = arguments(__doc__)
    X, y, *test = load("digits" if options.quick else "mnist", options.data)
    scenario = split_by_class(X, y, 5, test=tuple(test), random_state=0)
    scenario = [task._replace(name=f"digits {task.name}") for task in scenario]
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    ax, rows = figure.subplots(), []
    for estimator, style in [
        (ClusterSelectClassifier(random_state=0), {"color": "C0", "linewidth": 2.5}),
        (PCPClassifier(random_state=0), {"color": "C2", "linestyle": "--"}),
        (MLPClassifier((256,), random_state=0), {"color": "C3"}),
    ]:
        result = evaluate_scenario(estimator, scenario, n_checkpoints=6)
        name, final = type(estimator).__name__, 100 * result.average_accuracy
        display = StreamAccuracyDisplay(result, name=f"{name}: ends at {final:.1f}%")
        display.plot(ax, marker="", **style)
        rows.append([name, f"{final:.1f}", f"{100 * result.forgetting:.1f}"])
    ax.set_ylabel("Accuracy on digits so far (%)")
    print_table(["estimator", "average accuracy", "forgetting"], rows)
    save(figure, options.output / "stream.png")


if __name__ == "__main__":
    main()
