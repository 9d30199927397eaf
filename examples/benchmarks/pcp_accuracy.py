"""Measure PCPClassifier's accuracy with and without task ids, beside its rivals."""

import warnings
from functools import partial

import numpy as np
from common import Split, batches, class_order, load, parser, print_table
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from skshrink import ClusterSelectClassifier, PCPClassifier
from skshrink.baselines import EWCClassifier, OWMClassifier

SPLITS = [
    ("mnist", 5),
    ("emnist26", 5),
    ("emnist26", 10),
    ("emnist47", 5),
    ("emnist47", 10),
    ("emnist47", 23),
    ("cifar10_features", 5),
    ("letter", 5),
]
SIZES = PCPClassifier().hidden_layer_sizes


def select_labels(data, labels):
    train, test = np.isin(data.y_train, labels), np.isin(data.y_test, labels)
    return Split(
        data.X_train[train], data.y_train[train], data.X_test[test], data.y_test[test]
    )


def iter_class_tasks(data, n_tasks):
    for labels in np.array_split(np.unique(data.y_train), n_tasks):
        yield select_labels(data, labels)


def iter_permuted_tasks(data, n_tasks):
    rng = np.random.default_rng(0)
    for _ in range(n_tasks):
        order = rng.permutation(data.X_train.shape[1])
        yield data._replace(
            X_train=data.X_train.take(order, axis=1),
            X_test=data.X_test.take(order, axis=1),
        )


def fit_tasks(model, tasks):
    """Learn every task; return the final scores with ids, and the test sets."""
    tests = []
    for task in tasks:
        model.fit_task(task.X_train, task.y_train)
        tests.append((task.X_test, task.y_test))
    return [model.score(*test, task=i) for i, test in enumerate(tests)], tests


def count_parameters(model):
    if isinstance(model, MLPClassifier):
        return sum(array.size for array in model.coefs_ + model.intercepts_)
    return model.n_parameters_


def format_percent(scores):
    deviation = f" ± {100 * np.std(scores, ddof=1):.2f}" if len(scores) > 1 else ""
    return f"{100 * np.mean(scores):.2f}{deviation}"


def format_with_size(scores, size):
    return f"{format_percent(scores)} ({size / 1e6:.2f})"


def evaluate_pcp(make_tasks, n_seeds):
    given, inferred, sizes = [], [], []
    for seed in range(n_seeds):
        model = PCPClassifier(random_state=seed)
        scores, tests = fit_tasks(model, make_tasks())
        given.append(np.mean(scores))
        is_correct = [model.predict(X) == y for X, y in tests]
        inferred.append(np.concatenate(is_correct).mean())
        sizes.append(model.n_parameters_)
    alone = [evaluate_cluster_select(make_tasks, seed) for seed in range(n_seeds)]
    return [
        format_with_size(given, np.mean(sizes)),
        format_percent(inferred),
        format_percent(alone),
    ]


def evaluate_paper_form(make_tasks):
    model = PCPClassifier(private_directions=False, random_state=0)
    scores, _ = fit_tasks(model, make_tasks())
    return format_with_size([np.mean(scores)], model.n_parameters_)


def evaluate_separate_models(cls, make_tasks):
    model, scores, size = cls(SIZES, random_state=0), [], 0
    for task in make_tasks():
        scores.append(model.fit(*task[:2]).score(*task[2:]))
        size += count_parameters(model)
    return format_with_size([np.mean(scores)], size)


def evaluate_cluster_select(make_tasks, seed):
    model, tests = ClusterSelectClassifier(random_state=seed), []
    for task in make_tasks():
        order = np.random.default_rng(0).permutation(len(task.y_train))
        model.partial_fit(task.X_train[order], task.y_train[order])
        tests.append((task.X_test, task.y_test))
    return np.concatenate([model.predict(X) == y for X, y in tests]).mean()


RIVALS = {
    "pcp-each": partial(evaluate_separate_models, PCPClassifier),
    "mlp-each": partial(evaluate_separate_models, MLPClassifier),
    "paper": evaluate_paper_form,
}


def print_task_table(jobs, options):
    header = ["with ids", "without ids", "cluster-select"] if options.seeds else []
    table = []
    for name, make_tasks in jobs:
        row = evaluate_pcp(make_tasks, options.seeds) if options.seeds else []
        row += [RIVALS[rival](make_tasks) for rival in options.rivals]
        table.append([name, *row])
        print(*table[-1], sep=" | ", flush=True)
    print_table(["data, tasks", *header, *options.rivals], table)


def report_split_tasks(options):
    jobs = (
        (f"{name}, {n}", partial(iter_class_tasks, load(name, options.data), n))
        for name, n in SPLITS
        if (options.data or name == "mnist") and n in options.tasks
    )
    print_task_table(jobs, options)


def report_permuted_tasks(options):
    make_tasks = partial(iter_permuted_tasks, load("mnist", options.data), 10)
    print_task_table([("permuted mnist, 10", make_tasks)], options)


def report_stream(options):
    mnist, table = load("mnist", options.data), []
    digits = load("digits", options.data)
    for name, data, at_a_time, in_a_task in [
        ("mnist, two classes at a time", mnist, 2, 2),
        ("mnist, shuffled", mnist, 10, 10),
        ("mnist, one class at a time", mnist, 1, 10),
        ("digits, one class at a time", digits, 1, 10),
    ]:
        scores = []
        for seed in range(options.seeds):
            model = PCPClassifier(random_state=seed)
            order = class_order(data.y_train, seed, at_a_time)
            for X, y in batches(data.X_train, data.y_train, order):
                model.partial_fit(X, y, task=y // in_a_task)
            task = data.y_test // in_a_task
            scores.append(model.score(data.X_test, data.y_test, task=task))
        table.append([name, 10 // in_a_task, format_percent(scores)])
    print_table(["one pass, with ids", "tasks", "accuracy"], table)


def report_plain_fit(options):
    table = []
    for name, raw in [
        ("mnist", False),
        ("emnist26", False),
        ("cifar10_features", False),
        ("clinc150", False),
        ("letter", False),
        ("digits", False),
        ("gas_drift", False),
        ("gas_drift", True),
    ]:
        data = load(name, options.data, raw=raw)
        table.append([name + ", unscaled" * raw])
        seeds = range(options.seeds)
        models = [PCPClassifier(random_state=seed).fit(*data[:2]) for seed in seeds]
        for task in (None, 0):
            table[-1].append(
                format_percent([m.score(*data[2:], task=task) for m in models])
            )
        if "mlp-each" in options.rivals:
            models = [
                MLPClassifier(SIZES, random_state=s).fit(*data[:2]) for s in seeds
            ]
            table[-1].append(format_percent([m.score(*data[2:]) for m in models]))
    header = ["plain fit", "PCPClassifier", "with task=0", "MLPClassifier"]
    print_table(header[: len(table[0])], table)


def report_hundred_tasks(options):
    """Compare the first and last tasks of a long sequence with a new model for each."""
    data, rng = load("emnist47", options.data), np.random.default_rng(0)
    triples = [rng.choice(47, 3, replace=False) for _ in range(100)]
    mnist = load("mnist", options.data)
    mnist = Split(*(part[:2000] for part in mnist))
    table = []
    for name, make_tasks in [
        ("three emnist47 classes", lambda: (select_labels(data, t) for t in triples)),
        ("2,000 permuted mnist rows", partial(iter_permuted_tasks, mnist, 100)),
    ]:
        model, alone = PCPClassifier(random_state=0), PCPClassifier(random_state=0)
        scores, _ = fit_tasks(model, make_tasks())
        last = [
            alone.fit(*task[:2]).score(*task[2:])
            for index, task in enumerate(make_tasks())
            if index >= 90
        ]
        means = [
            format_percent([np.mean(part)]) for part in (scores[:10], scores[90:], last)
        ]
        free = ", ".join(map(str, model.n_free_directions_))
        table.append([name, *means, free, f"{model.n_parameters_ / 1e6:.1f}"])
    header = ["each task", "first ten", "last ten", "those alone", "free", "size"]
    print_table(header, table)


def report_baselines(options):
    data, table = load("mnist", options.data), []
    for cls in EWCClassifier, OWMClassifier:
        models = (cls(random_state=seed) for seed in range(options.seeds))
        scores = [np.mean(fit_tasks(m, iter_class_tasks(data, 5))[0]) for m in models]
        table.append([cls.__name__, format_percent(scores)])
    print_table(["mnist, 5", "with ids"], table)


TABLES = {
    "split": report_split_tasks,
    "permuted": report_permuted_tasks,
    "stream": report_stream,
    "plain": report_plain_fit,
    "hundred": report_hundred_tasks,
    "baselines": report_baselines,
}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("table", choices=TABLES, nargs="?", default="split")
    arguments.add_argument("--seeds", type=int, default=3)
    arguments.add_argument(
        "--rivals", choices=RIVALS, nargs="*", default=[], help="one seed of each"
    )
    arguments.add_argument("--tasks", type=int, nargs="*", default=[5, 10, 23])
    options = arguments.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    TABLES[options.table](options)
