"""Compare PCPClassifier, without ids, with cluster-select on disordered streams."""

import numpy as np
from common import TABLES, batches, load, load_table, parser, print_table

from skshrink import ClusterSelectClassifier, PCPClassifier
from skshrink.evaluation import (
    blur_boundaries,
    mislabel,
    mix_start,
    revisit_tasks,
    split_by_class,
)


def revisit_larger_tasks(tasks, seed):
    once = [task for task in tasks if len(task.y_train) == 1]
    return once + revisit_tasks([task for task in tasks if len(task.y_train) > 1])


ORDERS = {
    "by class": lambda tasks, seed: tasks,
    "shuffled": lambda tasks, seed: tasks,
    "wrong labels": lambda tasks, seed: mislabel(tasks, 0.02, random_state=seed),
    "blurred": lambda tasks, seed: blur_boundaries(tasks, random_state=seed),
    "mixed start": lambda tasks, seed: mix_start(tasks, random_state=seed),
    "returning": revisit_larger_tasks,
}
SETS = ("mnist", "emnist26", "letter", "clinc150", "tables")


def compute_accuracies(data, order, seed):
    """Return the accuracy of PCP, and of cluster-select, after one pass."""
    n_classes = len(np.unique(data.y_train))
    n_tasks = n_classes if n_classes < 10 else n_classes // 2
    # Only the training rows are used, and a rare class may have no others.
    tasks = split_by_class(
        *data[:2],
        1 if order == "shuffled" else n_tasks,
        test=data[:2],
        random_state=seed,
    )
    tasks = ORDERS[order](tasks, seed)
    X = np.concatenate([task.X_train for task in tasks])
    y = np.concatenate([task.y_train for task in tasks])
    models = [
        cls(random_state=seed) for cls in (PCPClassifier, ClusterSelectClassifier)
    ]
    for model in models:
        for batch in batches(X, y, np.arange(len(y))):
            model.partial_fit(*batch)
    return [100 * model.score(*data[2:]) for model in models]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", choices=SETS, nargs="*", default=SETS)
    arguments.add_argument("--seeds", type=int, default=1)
    arguments.add_argument("--validation", action="store_true")
    options = arguments.parse_args()
    directory, validation = options.data, options.validation
    table = []
    for name in options.sets:
        if name == "tables":
            sets = [
                load_table(each, directory, validation=validation) for each in TABLES
            ]
        else:
            sets = [load(name, directory, validation=validation)]
        table.append([name])
        for order in ORDERS:
            runs = [
                compute_accuracies(d, order, s)
                for d in sets
                for s in range(options.seeds)
            ]
            pcp, cluster_select = np.mean(runs, axis=0)
            table[-1].append(f"{pcp:.2f} ({pcp - cluster_select:+.2f})")
        print(*table[-1], sep=" | ", flush=True)
    print_table(["data", *ORDERS], table)
