"""Renders one chat template, which is a stranger's code. It runs as a process of its own.

Jinja's sandbox keeps a template from files and from Python, but not from a loop that never ends or
a text that fills the memory. The limits of this process do. Its input is lines of JSON: the
seconds allowed, the template and the date, and then the variables of each rendering to answer.
"""

import contextlib
import datetime
import json
import resource
import signal
import sys
import traceback
from typing import Any

import jinja2
import jinja2.ext
import jinja2.sandbox

_BYTES = 2**31
# Characters that a template may add to what it is given.
_GROWTH = 1_000_000


class _Generation(jinja2.ext.Extension):
    """Some templates mark the answers with this tag, which writes nothing itself."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), True))


def _compiled(template: str, date: str) -> jinja2.Template:
    """With the settings, the filter and the functions that templates have in `transformers`."""

    def refuse(message: str) -> None:
        raise jinja2.TemplateError(message)

    def to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **layout)

    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    sandbox.filters["tojson"] = to_json
    sandbox.globals["raise_exception"] = refuse
    sandbox.globals["strftime_now"] = lambda form: datetime.date.fromisoformat(date).strftime(form)
    return sandbox.from_string(template)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with contextlib.suppress(ValueError):  # macOS has no such limit, and a lower one stays.
        resource.setrlimit(resource.RLIMIT_AS, (_BYTES, _BYTES))
    (seconds, *given), template = json.loads(sys.stdin.readline()), None
    for line in sys.stdin:
        signal.alarm(seconds)  # It has no handler, so it ends the process even within C code.
        try:
            template = template or _compiled(*given)
            answer = {"text": template.render(json.loads(line))}
            if len(answer["text"]) > _GROWTH + 10 * len(line):
                answer = {"fault": f"it writes {len(answer['text']):,} characters"}
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [x.lineno for x in frames if x.filename in ("<template>", "<unknown>")]
            place = f" at its line {lines[-1]}" if lines else ""
            answer = {"fault": f"{type(error).__name__}{place}: {error!s:.300}"}
        signal.alarm(0)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
