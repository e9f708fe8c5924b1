"""The settings of an experiment. A config file defines `get_config()`, which returns a `Config`.

Any field can be set on the command line, as in `--config.method.schedule.epsilon=0.5`.
"""

from dataclasses import dataclass, field
from typing import Any

__all__ = [
    "Config",
    "Dagger",
    "Data",
    "Eval",
    "Mesh",
    "Method",
    "Model",
    "Optimizer",
    "Schedule",
    "Sweep",
    "Temperature",
    "Train",
]


@dataclass(slots=True, kw_only=True)
class Data:
    path: str = ""  # A prepared dataset. It takes the place of `task`.
    tokeniser: str = "words"  # words, or your own as FILE.py:NAME.
    min_count: int = 5  # Rarer training words become <unk>.
    max_length: int = 20  # Longer training targets are cut, with a warning. Decoding stops here.
    memory_gb: float = 1.0  # A split with more source data than this is streamed from disk.

    task: str = ""  # scenes, copy, walk, leaps, recall, brackets, or a Python file with a TASK.
    train_size: int = 10_000  # Generated items.
    eval_size: int = 1_000  # Generated items in each of val and test.
    seed: int = 0  # Of the generated items, which all runs share.


@dataclass(slots=True, kw_only=True)
class Model:
    kind: str = "lstm"  # lstm, attention_lstm, transformer, or your own as FILE.py:NAME.
    # The options of your own model, as in --config.model.options.depth=3.
    options: dict[str, Any] = field(default_factory=dict)
    width: int = 256
    layers: int = 1
    heads: int = 4  # Of attention.
    dropout: float = 0.0
    tie_embeddings: bool = False  # Read out through the embedding table.
    # lstm: if above 0, the source becomes gains and shifts through this many hidden units.
    modulation: int = 0


@dataclass(slots=True, kw_only=True)
class _Decay:
    kind: str = "constant"  # constant, linear, exponential, inverse_sigmoid or staircase.
    unit: str = "steps"  # What k counts in the formulas below: steps or epochs.
    begin: float = 0.0  # linear: the decay runs from `begin` to `end`.
    end: float = 1000.0
    rate: float = 0.999  # exponential: rate**k.
    scale: float = 100.0  # inverse_sigmoid: scale / (scale + exp(k / scale)).
    every: float = 100.0  # staircase: 1 - drop * floor(k / every).
    drop: float = 0.05


@dataclass(slots=True, kw_only=True)
class Schedule(_Decay):
    """Epsilon: the probability, or the weight, of the reference token."""

    epsilon: float = 0.75  # The constant's value, and the floor of every other kind.
    position_rate: float = 1.0  # Choice t, from 0, uses epsilon * position_rate**t.


@dataclass(slots=True, kw_only=True)
class Temperature(_Decay):
    """The temperature of a soft pick."""

    value: float = 1.0  # The constant's value, and the floor of every other kind.
    initial: float = 2.0  # Every other kind is multiplied by this.


@dataclass(slots=True, kw_only=True)
class Dagger:
    every: int = 250  # Steps in a round.
    episodes: int = 1_000  # Sequences collected at the start of each round.
    beta: float = 0.5  # In round i, from 0, a move is the expert's with probability beta**i.
    capacity: int = 20_000  # The store keeps a uniform sample of this many sequences.


@dataclass(slots=True, kw_only=True)
class Method:
    # "standard" is the method that the fields below describe. Your own is FILE.py:NAME.
    kind: str = "standard"
    # The options of any other kind, as in --config.method.options.alpha=0.5.
    options: dict[str, Any] = field(default_factory=dict)
    feed: str = "teacher_forcing"  # teacher_forcing, coin_flip or soft_mix.
    # argmax, sample, uniform, softmax, gumbel or straight_through.
    # "auto" is sample for a coin, and softmax for soft_mix.
    pick: str = "auto"
    gumbel_noise: bool = False  # For straight_through.
    per_sequence: bool = False  # One coin for a sequence, not one for each token.
    gate: bool = False  # Swap only picks whose probability is below `gate_threshold`.
    gate_threshold: float = 0.02
    passes: int = 0  # 0 for the scan, or the number of parallel passes.
    target: str = "reference"  # reference, oracle, checkpoint or optimal_completion.
    draw_labels: bool = False  # Label with one token drawn from the target.
    sequences: str = "data"  # What is trained on: data, dagger, or samples from `checkpoint`.
    checkpoint: str = ""  # A frozen model's run folder. A sweep uses its teacher-forced run.
    schedule: Schedule = field(default_factory=Schedule)
    temperature: Temperature = field(default_factory=Temperature)
    dagger: Dagger = field(default_factory=Dagger)


@dataclass(slots=True, kw_only=True)
class Optimizer:
    """AdamW, with a linear warm-up and then a cosine decay."""

    learning_rate: float = 1e-3
    warmup_steps: int = 100
    decay_steps: int = 0  # The step at which the decay ends. 0 keeps the rate constant.
    final_fraction: float = 0.02  # Of the learning rate, from `decay_steps` on.
    weight_decay: float = 0.01  # On matrices only.
    clip_norm: float = 1.0  # Of the whole gradient. 0 turns clipping off.
    beta1: float = 0.9
    beta2: float = 0.99


@dataclass(slots=True, kw_only=True)
class Train:
    steps: int = 1_000
    batch_size: int = 64  # The global batch, in captions.
    init_from: str = ""  # A run folder, whose best checkpoint gives the first weights.
    # Or a run folder whose last checkpoint this run goes on from: with its weights and moments, and
    # at its place in the batches and in the learning rate's schedule.
    continue_from: str = ""
    label_smoothing: float = 0.0  # This share of each label is spread evenly over all tokens.
    patience: int = 0  # Stop after this many validations without a new best. 0 never stops early.
    log_every: int = 50
    checkpoint_every: int = 1_000
    eval_every: int = 1_000  # 0 turns validation off, and "best" is then the newest step.
    # What the best checkpoint is chosen by: nll, cider, bleu4, rouge_l or sacrebleu.
    # "auto" is cider for pictures, sacrebleu for text sources, and nll where there is no source.
    select: str = "auto"
    precision: str = "float32"  # Or bfloat16. Weights and the loss stay in float32.
    accumulate: int = 1  # Split each device's batch into this many parts, to save memory.
    remat: bool = False  # Recompute a soft feed's steps in the backward pass, to save memory.


@dataclass(slots=True, kw_only=True)
class Eval:
    beams: int = 1
    length_penalty: float = 0.0  # Beams are ranked by log-probability / tokens**length_penalty.
    # Setting any of these three draws the outputs, in place of a search.
    temperature: float = 0.0  # Divides the logits. 0 leaves it unset.
    top_k: int = 0  # Draw from this many of the likeliest tokens. 0 keeps all.
    top_p: float = 1.0  # Draw from the fewest tokens that hold this share of the mass.
    measures: str = ""  # Further measures, built in or FILE.py:NAME, with commas between them.
    batch_size: int = 128
    samples: int = 2_048  # Sequences behind each sampled measure.
    enumerate_limit: int = 20_000  # Measures are exact up to this many sequences.
    judge: str = ""  # A teacher-forced run folder, for regret and the audit on real text.


@dataclass(slots=True, kw_only=True)
class Mesh:
    fsdp: int = 1  # Devices that share each parameter.


@dataclass(slots=True, kw_only=True)
class Sweep:
    """The grid that `ssjax sweep` runs when its flags name no other."""

    methods: str = "teacher_forcing,scheduled_sampling"
    vary: str = ""  # field=v1,v2, with spaces between several.
    seeds: int = 3  # Counted from `seed`.
    # Each seed first trains this many teacher-forced steps, and every arm goes on from there.
    pretrain_steps: int = 0
    split: str = "test"  # The split that is reported. Use val while tuning.
    primary: str = ""  # method:measure. All other comparisons are then marked as exploratory.
    # Further names for `methods`, each with the fields that it sets on top of the method in its
    # "like": {"gentle": {"like": "gated", "method.schedule.epsilon": 0.9, "sweep.seeds": 2}}.
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Settings under each of which the whole grid is run: {"deep": {"model.layers": 4}}.
    cases: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class Config:
    seed: int = 0
    data: Data = field(default_factory=Data)
    model: Model = field(default_factory=Model)
    method: Method = field(default_factory=Method)
    optimizer: Optimizer = field(default_factory=Optimizer)
    train: Train = field(default_factory=Train)
    eval: Eval = field(default_factory=Eval)
    mesh: Mesh = field(default_factory=Mesh)
    sweep: Sweep = field(default_factory=Sweep)
