"""The machine's speed and its accuracy on held-out patients: python tests/benchmarks/rbm.py [speed|accuracy]"""

import json
import os
import sys
import tempfile

os.environ["PKDSL_CACHE_DIR"] = (CACHE := tempfile.TemporaryDirectory()).name

import numpy as np
from scipy.special import expit
from sklearn.neural_network import BernoulliRBM
from timing import EXAMPLES, HERE, command, median_of, print_header, print_row, timed

sys.path.append(str(HERE.parent))
sys.path.append(str(EXAMPLES / "proms"))

from joint.surveys import caffeine_effects, second_visit
from study import DRIVERS, IRRELEVANT, study

import pkdsl
from pkdsl.joint.options import TrainingOptions
from pkdsl.joint.training import train
from pkdsl.joint.units import Block, Units

REFERENCE, SEEDS = HERE.parents[2] / "shared" / "reference", range(5)
PAPER = "--set hidden=200 --gibbs-steps 20 --batch-size 30 --epochs 1000 --learning-rate 0.0001"
PAPER += " --weight-decay 0.0001 --momentum 0.6 --adversarial 0.5"


def paper_model():
    print_header("The paper's final model", "visible units", "cold process (s)", "warm process (s)")
    with tempfile.TemporaryDirectory() as folder:
        model, table = f"{folder}/paper.pkm", f"{folder}/paper.csv"
        lines = (EXAMPLES / "proms" / "symptoms.pkm").read_text(encoding="utf-8").splitlines(keepends=True)
        with open(model, "w", encoding="utf-8") as file:
            file.writelines(line for line in lines if IRRELEVANT not in line)
        study(0)[1].to_csv(table, index=False)
        for title, more in (("a monitored training on 80%, then one on all", ""), ("one training", " --holdout 0")):
            words = f"{folder}/cache{len(more)}", "fit", model, table, "--json", *(PAPER + more).split()
            (cold, output), (warm, _) = (timed(lambda words=words: command(*words)) for _ in range(2))
            print_row(title, json.loads(output)["visible_units"], f"{cold:.1f}", f"{warm:.1f}")


def pseudo_likelihood(weights, visible_bias, hidden_bias, data):
    """Exact and per patient, for both programs' machines alike."""

    def energy(visible):
        return -visible @ visible_bias - np.logaddexp(0, visible @ weights + hidden_bias).sum(1)

    own = energy(data)
    return -sum(np.logaddexp(0, own - energy(np.abs(data - flip))).mean() for flip in np.eye(data.shape[1]))


def against_scikit_learn():
    """PCD-1 by plain gradient steps at a constant rate, which is all that BernoulliRBM does. Both in float32."""
    columns = "BernoulliRBM (s)", "pkdsl (s)", "times as fast", "with compiling", "its pseudo-likelihood", "pkdsl's"
    print_header("visible, hidden, batch, epochs", *columns)
    for visible, hidden, batch, epochs in ((30, 200, 30, 500), (30, 50, 10, 200), (100, 100, 30, 300)):
        rng = np.random.default_rng(0)
        chances = expit(rng.normal(size=(6000, 4)) @ rng.normal(size=(4, visible)) - 0.5)
        data, test = np.split((rng.random(chances.shape) < chances).astype(np.float32), [3000])
        shared = {"batch_size": batch, "learning_rate": 0.01}
        plain = {"gibbs_steps": 1, "optimiser": "sgd", "momentum": 0, "weight_decay": 0, "annealing": False}
        theirs = BernoulliRBM(hidden, n_iter=epochs, random_state=0, **shared)
        arguments = Units((Block("binary", visible),)), hidden, data, TrainingOptions(epochs=epochs, **shared, **plain)
        cold, _ = timed(lambda arguments=arguments: train(*arguments))
        warm, ours = median_of(3, lambda arguments=arguments: train(*arguments))
        seconds, _ = median_of(3, lambda theirs=theirs, data=data: theirs.fit(data))
        machines = (theirs.components_.T, theirs.intercept_visible_, theirs.intercept_hidden_), ours[:3]
        figures = seconds, warm, seconds / warm, seconds / cold, *(pseudo_likelihood(*m, test) for m in machines)
        print_row(f"{visible}, {hidden}, {batch}, {epochs}", *(f"{figure:.2f}" for figure in figures))


def accuracy():
    model = pkdsl.load(EXAMPLES / "proms" / "symptoms.pkm")
    print_header("seed", *(f"rank of {name} (p)" for name in (*DRIVERS, IRRELEVANT)))
    for seed in SEEDS:
        rows = model.fit(study(seed)[1], seed=seed).importance(seed=seed).variables
        ranks = {row["variable"]: f"{rank} ({row['p_value']:.1g})" for rank, row in enumerate(rows, 1)}
        print_row(seed, *(ranks[name] for name in (*DRIVERS, IRRELEVANT)))
    if not REFERENCE.is_dir():
        sys.exit("the rest needs ../shared/reference")
    print_header("nhs_eq5d: seed", "largest error of a proportion", "the regression's", "largest ratio of log-losses")
    for seed in SEEDS:
        print_row(seed, *(f"{figure:.3f}" for figure in second_visit(REFERENCE, seed).max()))
    print_header("caffeine_mood: seed", "item", "simulated change in mean", "observed")
    for seed in SEEDS:
        for item, changes in caffeine_effects(REFERENCE, seed).items():
            print_row(seed, item, *(f"{change:+.2f}" for change in changes))


if __name__ == "__main__":
    if "accuracy" not in sys.argv:
        paper_model()
        against_scikit_learn()
    if "speed" not in sys.argv:
        accuracy()
