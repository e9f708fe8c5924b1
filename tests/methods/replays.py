from ssjax._src.measures.audit import Replay
from ssjax._src.methods.building import open_method
from ssjax._src.settings.fields import build


def coin_replay(pick, epsilon, target="reference", *, oracle=None):
    """The built-in coin, as the audit replays it."""
    fields = {"feed": "coin_flip", "pick": pick, "target": target, "schedule.epsilon": epsilon}
    method = open_method(build({f"method.{name}": value for name, value in fields.items()}))
    return Replay(method, {"oracle": oracle} if target == "oracle" else {}, method.knobs(0))
