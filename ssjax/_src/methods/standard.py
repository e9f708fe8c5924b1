"""The default `method.kind`: the method that the other fields under `method` describe."""

from ssjax._src.errors import refuse_if
from ssjax._src.methods.dagger import Dagger
from ssjax._src.methods.feeding import Feeding
from ssjax._src.methods.seam import Method, MethodContext
from ssjax._src.methods.whole_samples import WholeSamples

_BY_SEQUENCES = {"data": Feeding, "dagger": Dagger, "samples": WholeSamples}


def standard(context: MethodContext) -> Method:
    settings = context.settings
    refuse_if(
        settings.sequences != "data" and settings.feed != "teacher_forcing",
        f"method.sequences={settings.sequences} trains on whole sequences; "
        "use method.feed=teacher_forcing",
    )
    return _BY_SEQUENCES[settings.sequences](context)
