"""The settings that `options` can try. The tuner reads these modules too, so each imports a
framework only inside the methods that a probe calls."""

from batchfit_probe.options.base import Option
from batchfit_probe.options.channels_last import ChannelsLast
from batchfit_probe.options.checkpointing import Checkpointing
from batchfit_probe.options.compiling import Compile
from batchfit_probe.options.fused_optimizer import FusedOptimizer
from batchfit_probe.options.loading import PinMemory, PrefetchFactor, Workers
from batchfit_probe.options.threads import Threads

# In the order in which they are tried and switched on. Compiling comes last, or each of the
# others' trials would pay for it.
OPTIONS: dict[str, type[Option]] = {
    kind.name: kind
    for kind in (
        *(Workers, PinMemory, PrefetchFactor),
        *(ChannelsLast, FusedOptimizer, Threads, Checkpointing, Compile),
    )
}
