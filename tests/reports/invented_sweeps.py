"""Sweep folders of invented numbers, in the form that a sweep writes."""

import base64
import io
import json

import numpy as np
from PIL import Image

METHODS = ("teacher_forcing", "scheduled_sampling", "free_running", "soft_mix")
KINDS = ("substitute", "insert", "delete", "burst")


def plain_run(seed, *, items=None, **scores):
    """A run with scores and nothing to draw."""
    scores = {"step": 600, "split": "test", "beams": 1, **scores}
    return {"format": 1, "seed": seed, "steps": 1000, "scores": scores, "items": items}


def plain_runs(key, values):
    return [plain_run(seed, **{key: value}) for seed, value in enumerate(values)]


def full_run(arm, seed, *, exact=True):
    """A run with every field, of an exact task or of real text."""
    rng = np.random.default_rng([arm, seed])

    def noisy(centre):
        return (centre * rng.normal(1, 0.03, np.shape(centre))).tolist()

    steps, positions, floor = np.arange(50, 1001, 50), np.arange(1, 13), 1 / (1 + arm)
    epsilon = np.maximum(floor, 1 - steps / 800)
    cider, nll = rng.gamma(8, 0.3 - arm / 100, 200), rng.gamma(20, 0.3 + arm / 20, 200)
    by_distance = {kind: noisy(np.array([0.7, 0.8, 0.85]) - floor / 3) for kind in KINDS}
    scores = {
        "cider": cider.mean(),
        "nll": nll.sum() / 2000,
        **{key: noisy(0.6) for key in ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "distinct")},
        "length": noisy(9.0),
        "exposure_gap": noisy(2 * floor),
        "exposure_gap_sampled": noisy(3 * floor),
        "loss_by_position": {
            "reference": noisy(0.3 + arm / 10 + positions / 50),
            "greedy": noisy(0.3 + floor * positions / 4),
            "sampled": noisy(0.3 + floor * positions / 3),
            "count": [200] * 12,
        },
    }
    if exact:
        scores |= {
            "valid": noisy(0.6 + floor / 3),
            "kl": noisy(0.1 + arm / 3),
            "invalid_mass": noisy(0.55 - floor / 2),
            "token_error": noisy(0.004),
            "pair_error": noisy(0.02),
            "recovery": noisy(0.8 - floor / 3),
            "recovery_by_distance": by_distance,
            "regret": noisy(1.0),
            "excess_error": noisy(0.3),
            "regret_by_position": {
                "regret": noisy(positions * floor / 10),
                "data_error": noisy(np.full(12, 0.01 + arm / 50)),
                "excess_error": [None, *noisy(positions[1:] * floor)],
            },
            "estimates": {
                "kl": {"method": "enumerated"},
                "invalid_mass": {"method": "sampled", "standard_error": 0.01},
            },
        }
    else:
        scores |= {"corruption_loss": noisy(floor), "corruption_loss_by_distance": by_distance}
    items = {"cider": cider.tolist(), "nll_sum": nll.tolist(), "nll_tokens": [10] * 200}
    pair = {"prefix": "a red", "reference": "a big red square", "target": "red", "probability": 0}
    return plain_run(seed, items=items, **scores) | {
        "train_seconds": noisy(14.0),
        "timed_with": 1,
        "dose": {"epsilon": floor, "reference_share": epsilon.mean(), "replaced_tokens": 9 * arm},
        "training": [
            {"step": s, "loss": noisy(1 - floor + 20 / s**0.5), "epsilon": e, "reference_share": e}
            for s, e in zip(steps.tolist(), epsilon, strict=True)
        ],
        "validation": [
            {"step": s, "nll": noisy(arm / 9 + 200 / s), "cider": noisy(s / 400)}
            for s in (200, 400, 600, 800, 1000)
        ],
        "audit": {
            "judge": "oracle" if exact else "checkpoint",
            "contradictory": noisy(0.3 * (1 - floor)),
            "base_rate": 0.0,
            "epsilon": floor,
            "by_position": noisy(positions * (1 - floor) / 20),
            "worst": [pair] * 2 if arm else [],
        },
        "fed": [{"reference": ["a", "red"], "fed": ["a", "big"], "kept": [1, 0.5 * (arm == 3)]}],
        "samples": [
            {
                "id": f"item{i}",
                "output": f"a red square from arm {arm} under seed {seed}",
                "references": ["a big red square", "there is a red square"],
                "source": None,
                "valid": arm != 2 if exact else None,
            }
            for i in range(2)
        ],
    }


def write_sweep(folder, runs, *, seeds=3, primary=None, name="scenes", **arm_fields):
    """Writes {arm's name: its runs}. The first arm is the baseline of the others."""
    arms = []
    for i, (arm, finished) in enumerate(runs.items()):
        (folder / "results" / f"arm{i}").mkdir(parents=True, exist_ok=True)
        for run in finished:
            (folder / f"results/arm{i}/seed{run['seed']}.json").write_text(json.dumps(run))
        arms.append(
            {
                "name": arm,
                "folder": f"arm{i}",
                "method": arm.split()[0],
                "varied": {},
                "description": "coin, sample, linear 1 to 0.5 over steps 100-600",
                "baseline": next(iter(runs)) if i else None,
                "seeds": list(range(seeds)),
                **arm_fields,
            }
        )
    plan = {"format": 1, "name": name, "split": "test", "primary": primary, "arms": arms}
    (folder / "sweep.json").write_text(json.dumps(plan))
    return folder


def write_full_sweep(folder, names=METHODS, *, exact=True, **options):
    runs = {
        name: [full_run(arm, seed, exact=exact) for seed in range(3)]
        for arm, name in enumerate(names)
    }
    write_sweep(folder, runs, **options)
    png = io.BytesIO()
    Image.new("RGB", (32, 32), "red").save(png, "PNG")
    pictures = {"item0": base64.b64encode(png.getvalue()).decode()}
    (folder / "pictures.json").write_text(json.dumps(pictures))
    return folder
