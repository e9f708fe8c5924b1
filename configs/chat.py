"""Conversations, with an adapter on SmolLM2-135M-Instruct.

ssjax prepare --chats=chats.jsonl --out=data/chats
ssjax sweep --config=chat --config.data.path=data/chats --workdir=runs/chat
ssjax export --workdir=runs/chat/runs/teacher_forcing/seed0 --out=my-chat-model

For pairs, such as Alpaca's, it makes each source the user's turn.
"""

from ssjax.config import Config, Data, Eval, Method, Model, Optimizer, Schedule, Sweep, Train


def get_config() -> Config:
    return Config(
        data=Data(as_chat=True),
        model=Model(kind="pretrained", name="HuggingFaceTB/SmolLM2-135M-Instruct"),
        method=Method(schedule=Schedule(kind="linear", epsilon=0.75, begin=50, end=150)),
        optimizer=Optimizer(learning_rate=5e-4, warmup_steps=10, decay_steps=200),
        train=Train(steps=200, batch_size=8, eval_every=100, eval_items=64, select="nll"),
        eval=Eval(max_length=256, batch_size=32, samples=32, references=128),
        sweep=Sweep(seeds=1),
    )
