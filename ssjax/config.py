"""The settings of an experiment. A config file defines `get_config()`, which returns a `Config`.

Any field can be set on the command line, as in `--config.method.schedule.epsilon=0.5`.
`ssjax train --helpfields` lists them all.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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


class _Range(NamedTuple):
    text: str
    holds: Callable[[Any], bool]


_NOT_NEGATIVE = _Range("at least 0", lambda x: x >= 0)
_POSITIVE = _Range("above 0", lambda x: x > 0)
_SEVERAL = _Range("at least 2", lambda x: x >= 2)
_SHARE = _Range("in [0, 1]", lambda x: 0 <= x <= 1)
_BELOW_ONE = _Range("in [0, 1)", lambda x: 0 <= x < 1)
_SOME = _Range("in (0, 1]", lambda x: 0 < x <= 1)
_LENGTH = _Range("from 0 to 100,000", lambda x: 0 <= x <= 100_000)
_DRAWS = _Range("from 1 to 100", lambda x: 1 <= x <= 100)
_GROUP = _Range("from 1 to 1,024", lambda x: 1 <= x <= 1024)
_SEED = _Range("from 0 to 2**31 - 1", lambda x: 0 <= x < 2**31)


def _field(default: Any, meaning: str, allowed: _Range | tuple[str, ...] = ()) -> Any:
    """`allowed` is a number's range, by default at least 0, or a text's choices, by default any."""
    is_number = type(default) in (int, float)
    values = {"range": allowed or _NOT_NEGATIVE} if is_number else {"choices": allowed}
    return field(default=default, metadata={"meaning": meaning, **values})


@dataclass(slots=True, kw_only=True)
class Data:
    path: str = _field("", "A prepared dataset. It takes the place of data.task.")
    tokeniser: str = _field(
        "words",
        "What cuts text into tokens: words, characters, bpe, a Hugging Face OWNER/NAME or folder, "
        "or your own as FILE.py:NAME.",
    )
    vocabulary_size: int = _field(
        8_000,
        "bpe: the most ids, which include the 256 bytes, the start and the end.",
        _Range("from 258 to 1,000,000", lambda x: 258 <= x <= 1_000_000),
    )
    min_count: int = _field(5, "words: rarer training words become <unk>.", _POSITIVE)
    max_length: int = _field(
        0,
        "Cut training targets that have more tokens than this. They then get no end token. 0 fits "
        "the longest, so that none is cut. Plain text is never cut, but put into windows of one "
        "token more than this, by default of 1,023. A method's own samples have the same limit, "
        "which for prompts with no targets is by default 255.",
        _LENGTH,
    )
    prompt: str = _field(
        "{source}\n",
        "The text that a pretrained model continues, with {source} or any {column} of the row in "
        "it. In a flag, \\n is a line break and \\\\ a backslash.",
    )
    as_chat: bool = _field(
        False, "pretrained: put each pair through the chat template, as a question and its answer."
    )
    chat_template: str = _field(
        "auto",
        "pretrained: what writes a conversation out: plain, a .jinja file, or auto, which is the "
        "model's own template if it has one, and else plain.",
    )
    special_tokens: str = _field(
        "auto",
        "pretrained: whether a special token's name in a source or a target, such as <|im_end|>, "
        "is that token or is text. auto is text, and refuses data in which most rows have one.",
        ("auto", "ids", "text"),
    )
    memory_gb: float = _field(1.0, "A split with more source data than this is streamed from disk.")

    task: str = _field(
        "",
        "scenes, copy, walk, leaps, recall, brackets, star, colouring, maze, or a Python file "
        "with a TASK.",
    )
    options: dict[str, Any] = field(
        default_factory=dict,
        metadata={"meaning": "The task's options, as in --config.data.options.arms=8."},
    )
    train_size: int = _field(10_000, "Generated items in the training split.", _POSITIVE)
    eval_size: int = _field(1_000, "Generated items in each of val and test.", _POSITIVE)
    seed: int = _field(0, "The seed of the generated items, which all runs share.", _SEED)


@dataclass(slots=True, kw_only=True)
class Model:
    kind: str = _field(
        "lstm",
        "lstm, attention_lstm, residual_attention_lstm, transformer, pretrained, or your own as "
        "FILE.py:NAME.",
    )
    options: dict[str, Any] = field(
        default_factory=dict,
        metadata={
            "meaning": "The options of your own model, as in --config.model.options.depth=3."
        },
    )
    width: int = _field(256, "The size of the embeddings and hidden states.", _SEVERAL)
    layers: int = _field(1, "The decoder's layers.", _POSITIVE)
    heads: int = _field(4, "Attention heads.", _POSITIVE)
    dropout: float = _field(0.0, "The share of activations that training drops.", _BELOW_ONE)
    tie_embeddings: bool = _field(False, "Read out through the embedding table.")
    modulation: int = _field(
        0,
        "lstm and residual_attention_lstm: if above 0, the source becomes gains and shifts through "
        "this many hidden units.",
    )
    name: str = _field("", "pretrained: a Hugging Face OWNER/NAME, or a folder.")
    revision: str = _field(
        "", "pretrained: a branch, tag or commit on the Hub. A run records the commit that it got."
    )
    lora_rank: int = _field(
        8, "pretrained: the rank of the adapter on every projection. 0 tunes every weight."
    )
    lora_alpha: float = _field(
        16.0, "pretrained: the adapter is scaled by lora_alpha / lora_rank.", _POSITIVE
    )


@dataclass(slots=True, kw_only=True)
class _Decay:
    kind: str = _field(
        "constant",
        "How the value falls as training goes on.",
        ("constant", "linear", "exponential", "inverse_sigmoid", "staircase"),
    )
    unit: str = _field(
        "steps", "What k, the time in the schedule's formula, counts.", ("steps", "epochs")
    )
    begin: float = _field(0.0, "linear: the k at which the decay begins.")
    end: float = _field(1000.0, "linear: the k at which it reaches the floor.")
    rate: float = _field(0.999, "exponential: rate**k.")
    scale: float = _field(100.0, "inverse_sigmoid: scale / (scale + exp(k / scale)).")
    every: float = _field(100.0, "staircase: 1 - drop * floor(k / every).")
    drop: float = _field(0.05, "staircase: the fall at each stair.")


@dataclass(slots=True, kw_only=True)
class Schedule(_Decay):
    """Epsilon: the probability, or the weight, of the reference token."""

    epsilon: float = _field(
        0.75,
        "The probability, or the weight, of the reference token: the constant's value, and the "
        "floor of every other kind.",
        _SHARE,
    )
    position_rate: float = _field(1.0, "Choice t, from 0, uses epsilon * position_rate**t.", _SHARE)


@dataclass(slots=True, kw_only=True)
class Temperature(_Decay):
    """The temperature of a soft pick."""

    value: float = _field(
        1.0,
        "A soft pick's temperature: the constant's value, and the floor of every other kind.",
        _POSITIVE,
    )
    initial: float = _field(2.0, "Every kind but the constant is multiplied by this.", _POSITIVE)


@dataclass(slots=True, kw_only=True)
class Dagger:
    every: int = _field(250, "Steps in a round of DAgger.", _POSITIVE)
    episodes: int = _field(1_000, "Sequences collected at the start of each round.", _POSITIVE)
    beta: float = _field(
        0.5, "In round i, from 0, a move is the expert's with probability beta**i.", _SHARE
    )
    capacity: int = _field(
        20_000, "The store keeps a uniform sample of this many sequences.", _POSITIVE
    )


@dataclass(slots=True, kw_only=True)
class Method:
    kind: str = _field(
        "standard",
        "standard is the method that the other fields under method describe. Others are built in, "
        "such as grpo and retry, or your own as FILE.py:NAME.",
    )
    options: dict[str, Any] = field(
        default_factory=dict,
        metadata={
            "meaning": "The options of any other kind, as in --config.method.options.alpha=0.5."
        },
    )
    feed: str = _field(
        "teacher_forcing",
        "What the decoder is fed in training: the reference token, by a coin either that or its "
        "own pick, or a blend of the two.",
        ("teacher_forcing", "coin_flip", "soft_mix"),
    )
    pick: str = _field(
        "auto",
        "How the model's own input is made from its prediction. auto is sample for a coin, and "
        "softmax for soft_mix.",
        ("auto", "argmax", "sample", "uniform", "softmax", "gumbel", "straight_through", "belief"),
    )
    top_k: int = _field(
        0, "A soft pick or a belief blends this many of the likeliest tokens. 0 blends all."
    )
    gumbel_noise: bool = _field(False, "straight_through: add Gumbel noise to the logits.")
    per_sequence: bool = _field(False, "One coin for a sequence, not one for each token.")
    gate: bool = _field(False, "Swap only picks whose probability is below method.gate_threshold.")
    gate_threshold: float = _field(
        0.02, "The probability below which the gate lets a pick through.", _SOME
    )
    passes: int = _field(0, "0 for the scan, or the number of parallel passes.")
    target: str = _field(
        "reference",
        "Where each position's label comes from.",
        ("reference", "oracle", "checkpoint", "optimal_completion"),
    )
    draw_labels: bool = _field(False, "Label with one token drawn from the target.")
    sequences: str = _field(
        "data",
        "What is trained on: the data, DAgger's store, or samples from method.checkpoint.",
        ("data", "dagger", "samples"),
    )
    checkpoint: str = _field(
        "",
        "A frozen model: a run folder, or a pretrained model's folder or OWNER/NAME[@REVISION]. A "
        "sweep uses its teacher-forced run.",
    )
    schedule: Schedule = field(default_factory=Schedule)
    temperature: Temperature = field(default_factory=Temperature)
    dagger: Dagger = field(default_factory=Dagger)


@dataclass(slots=True, kw_only=True)
class Optimizer:
    """AdamW, with a linear warm-up and then a cosine decay."""

    learning_rate: float = _field(1e-3, "AdamW's rate at the end of the warm-up.", _POSITIVE)
    warmup_steps: int = _field(100, "The rate rises linearly over this many steps.")
    decay_steps: int = _field(
        0, "The step at which the cosine decay ends. 0 keeps the rate constant."
    )
    final_fraction: float = _field(
        0.02, "The share of the learning rate that is left from decay_steps on.", _SHARE
    )
    weight_decay: float = _field(0.01, "AdamW's weight decay, on matrices only.")
    clip_norm: float = _field(1.0, "The largest norm of the whole gradient. 0 turns clipping off.")
    beta1: float = _field(0.9, "The decay of Adam's mean of the gradients.", _BELOW_ONE)
    beta2: float = _field(0.99, "The decay of Adam's mean of the squared gradients.", _BELOW_ONE)


@dataclass(slots=True, kw_only=True)
class Train:
    steps: int = _field(
        1_000,
        "The updates to do. Raise it to train a finished run further. 0 leaves a pretrained model "
        "untuned, to be evaluated as it is.",
    )
    batch_size: int = _field(
        64, "The global batch, in targets, windows or assistants' turns.", _POSITIVE
    )
    init_from: str = _field("", "A run folder, whose best checkpoint gives the first weights.")
    continue_from: str = _field(
        "",
        "A run folder whose last checkpoint this run goes on from: with its weights and moments, "
        "and at its place in the batches and in the learning rate's schedule.",
    )
    label_smoothing: float = _field(
        0.0, "This share of each label is spread evenly over all tokens.", _BELOW_ONE
    )
    patience: int = _field(
        0, "Stop after this many validations without a new best. 0 never stops early."
    )
    log_every: int = _field(50, "Steps between lines of the log.", _POSITIVE)
    checkpoint_every: int = _field(1_000, "Steps between checkpoints.", _POSITIVE)
    eval_every: int = _field(
        1_000, "Steps between validations. 0 turns them off, and the best step is then the newest."
    )
    eval_items: int = _field(
        0,
        "Validate on at most this many items, spread evenly over the val split, and take the "
        "likelihood of at most as many of their references. 0 takes all.",
    )
    select: str = _field(
        "auto",
        "The key of the measure that chooses the best checkpoint: any with a direction, such as "
        "nll or one in eval.measures. auto is cider for pictures, sacrebleu for text sources, "
        "and nll where there is no source, or the source is a task's prompt.",
    )
    precision: str = _field(
        "float32",
        "The type of the model's arithmetic. Weights, logits and the loss stay in float32.",
        ("float32", "bfloat16"),
    )
    accumulate: int = _field(
        1, "Split each device's batch into this many parts, to save memory.", _POSITIVE
    )
    remat: bool = _field(
        False,
        "Recompute a soft feed's steps, and a Transformer's or a pretrained model's layers, in "
        "the backward pass, to save memory.",
    )


@dataclass(slots=True, kw_only=True)
class Eval:
    beams: int = _field(1, "The beam width. 1 is greedy.", _POSITIVE)
    length_penalty: float = _field(
        0.0, "Beams are ranked by log-probability / tokens**length_penalty."
    )
    max_length: int = _field(
        0,
        "The most tokens in an output, its end token included. 0 fits the training targets and "
        "the held-out references.",
        _LENGTH,
    )
    prefix_tokens: int = _field(
        0,
        "On plain text, each output continues this many of its text's first tokens, and is scored "
        "against the rest. 0 gives it none.",
        _LENGTH,
    )
    temperature: float = _field(
        0.0,
        "Draw the outputs, in place of a search, with the logits divided by this. 0 leaves it "
        "unset.",
    )
    top_k: int = _field(
        0, "Draw the outputs, each token from this many of the likeliest. 0 keeps all."
    )
    top_p: float = _field(
        1.0,
        "Draw the outputs, each token from the fewest that hold this share of the mass. 1 keeps "
        "all.",
        _SOME,
    )
    min_p: float = _field(
        0.0,
        "Draw the outputs, each token from those with at least this share of the likeliest's "
        "probability. 0 keeps all.",
        _SHARE,
    )
    best_of: int = _field(1, "Draw so many outputs for each item, and keep the likeliest.", _DRAWS)
    restart: float = _field(
        0.0,
        "Draw the outputs, and begin one again at a token whose probability is below this. 0 "
        "never does.",
        _BELOW_ONE,
    )
    checked: bool = _field(
        False, "On an exact task, draw each output again until the task allows it: a ceiling."
    )
    guard: float = _field(
        0.0,
        "Feed the model its belief in place of a token whose probability is below guard / the "
        "vocabulary's size. 0 turns the guard off.",
    )
    guard_top_k: int = _field(
        64, "The guard's belief blends this many of the likeliest tokens. 0 blends all."
    )
    noisy_channel: float = _field(
        0.0,
        "The chance that a fed token stands for another, which the model then allows for. 0 "
        "allows for none.",
        _BELOW_ONE,
    )
    channel_insertion: float = _field(
        0.0, "The noisy channel's chance that a fed token was inserted.", _BELOW_ONE
    )
    channel_deletion: float = _field(
        0.0, "The noisy channel's chance that a token was left out.", _BELOW_ONE
    )
    channel_hypotheses: int = _field(
        8, "The noisy channel keeps this many hypotheses about the true prefix.", _POSITIVE
    )
    lowercase: bool = _field(
        False, "Ignore case in sacreBLEU, chrF, the error rates and exact match."
    )
    tokenize: str = _field(
        "auto",
        "sacreBLEU's tokeniser, such as 13a, intl, zh, char or none. auto follows the script of "
        "the references. Any but 13a also cuts the words of the other scores.",
    )
    measures: str = _field(
        "", "Further measures, built in or FILE.py:NAME, with commas between them."
    )
    only: str = _field(
        "",
        "Evaluate just these built-in measures, where they apply, and those in eval.measures. A "
        "sweep then makes no audit.",
    )
    batch_size: int = _field(128, "Rows that are decoded or scored at once.", _POSITIVE)
    samples: int = _field(2_048, "Sequences behind each sampled measure.", _SEVERAL)
    pass_k: int = _field(4, "The k of pass_at_k.", _GROUP)
    pass_samples: int = _field(
        8,
        "pass_at_k draws so many outputs for each item, which must be at least k.",
        _GROUP,
    )
    base_text: str = _field(
        "", "The file of plain text on which base_kl is measured. The run must not train on it."
    )
    references: int = _field(
        0,
        "In evaluation, the likelihood, the exposure gap and the audit take at most this many "
        "references, spread evenly over the split. 0 takes all. Scores of outputs use all.",
    )
    enumerate_limit: int = _field(20_000, "Measures are exact up to this many sequences.")
    judge: str = _field(
        "",
        "For regret and the audit on real text: a teacher-forced run folder, or a pretrained "
        "model's folder or OWNER/NAME[@REVISION].",
    )


@dataclass(slots=True, kw_only=True)
class Mesh:
    fsdp: int = _field(1, "Devices that share each parameter.", _POSITIVE)


@dataclass(slots=True, kw_only=True)
class Sweep:
    """The grid that `ssjax sweep` runs when its flags name no other."""

    methods: str = _field(
        "teacher_forcing,scheduled_sampling", "The methods' short names, with commas between them."
    )
    vary: str = _field("", "The fields to vary, each as field=v1,v2, with spaces between several.")
    seeds: int = _field(3, "How many seeds each arm has, counted from seed.", _POSITIVE)
    pretrain_steps: int = _field(
        0,
        "Each seed first trains this many teacher-forced steps, and every arm goes on from there.",
    )
    split: str = _field(
        "test", "The split that is reported. Use val while tuning.", ("val", "test")
    )
    primary: str = _field(
        "", "The planned comparison, as method:measure. All others are then marked as exploratory."
    )
    variants: dict[str, dict[str, Any]] = field(
        default_factory=dict,
        metadata={
            "meaning": "Further names for methods, each with the fields that it sets on top of "
            'the method in its "like": {"gentle": {"like": "gated", '
            '"method.schedule.epsilon": 0.9, "sweep.seeds": 2}}.'
        },
    )
    cases: dict[str, dict[str, Any]] = field(
        default_factory=dict,
        metadata={
            "meaning": "Settings under each of which the whole grid is run: "
            '{"deep": {"model.layers": 4}}.'
        },
    )


@dataclass(slots=True, kw_only=True)
class Config:
    seed: int = _field(
        0, "Fixes the first weights, the order of the batches and every draw.", _SEED
    )
    data: Data = field(default_factory=Data)
    model: Model = field(default_factory=Model)
    method: Method = field(default_factory=Method)
    optimizer: Optimizer = field(default_factory=Optimizer)
    train: Train = field(default_factory=Train)
    eval: Eval = field(default_factory=Eval)
    mesh: Mesh = field(default_factory=Mesh)
    sweep: Sweep = field(default_factory=Sweep)
