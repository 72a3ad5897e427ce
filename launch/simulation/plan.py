"""Set up a run: load its plug-ins, read its input and build its graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from launch.errors import InputError, run_on_all_ranks, run_on_root
from launch.plugins import load_plugin, parse_params, require_subclass
from launch.settings import MAX_NODES, Settings
from launch.simulation.evaluation import select_truths
from launch.sources.base import Source
from node.method import Method, as_method
from node.sensing.random_matrices import SensingFamily, as_sensing_family
from protocol.channel.base import LinkModel
from protocol.consensus.base import Consensus
from protocol.radio import SINK_MODES
from protocol.transport.communicator import Communicator
from topology.network import Network

if TYPE_CHECKING:
    from protocol.monitoring.energy import EnergyModel

type SourceFactory = Callable[[Settings, int], Source]  # From the settings and the rank count.


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """All that a run needs before its first epoch. It is equal on all ranks, but for `source`."""

    settings: Settings  # With defaults resolved.
    method: Method
    params: dict[str, Any]
    sensing_family: SensingFamily
    consensus: type[Consensus]
    link_model: type[LinkModel]
    network: Network
    period_seconds: float | None  # Between epochs; None if neither `--period` nor the input has it.
    epochs: int
    root_source: Source | None

    @property
    def source(self) -> Source:
        assert self.root_source, "only rank 0 has the source"
        return self.root_source

    @cached_property
    def energy_model(self) -> EnergyModel:
        """Ranks other than 0 need it only with `--battery`."""
        from protocol.monitoring.energy import EnergyModel

        network, radio, mote = self.settings.network, self.settings.radio, self.settings.mote
        mains_node = mote.select_mains_node(network.mode, network.sink)
        return EnergyModel(self.network, radio, mote, self.period_seconds, mains_node)

    @property
    def sink(self) -> int | None:
        """The node without which the others have no result, if the mode has one."""
        network = self.settings.network
        return network.sink if network.mode in SINK_MODES else None

    @property
    def solving_node(self) -> int | None:
        """The node whose rank runs the method of all nodes; None if each rank runs its own."""
        return 0 if self.settings.network.mode == "flooding" else self.sink

    @property
    def has_rounds(self) -> bool:
        """Whether neighbours exchange messages in synchronous rounds, rather than along routes."""
        return self.settings.network.mode in ("decentralized", "flooding")

    def get_truths(self, epoch: int) -> dict[int, np.ndarray]:
        """Return the true signal of each node that has one, on rank 0."""
        return select_truths(self.source.get_node_inputs(epoch, self.network.neighbours))

    def create_link_model(self, epoch: int) -> LinkModel:
        return self.link_model(
            self.network, self.settings.network, self.settings.sensing.seed, epoch
        )

    @property
    def tolerance(self) -> float:
        tolerance = self.settings.method.tolerance
        return self.method.tolerance if tolerance is None else tolerance

    @property
    def max_iterations(self) -> int:
        return self.settings.method.max_iterations or self.method.max_iterations


def create_source_from_settings(settings: Settings, rank_count: int) -> Source:
    from launch.sources.factory import create_source

    return create_source(
        settings.input,
        nodes=settings.sensing.nodes,
        ranks=rank_count,
        seed=settings.sensing.seed,
        basis=settings.method.basis,
        levels=settings.method.levels,
    )


def make_plan(
    settings: Settings,
    communicator: Communicator,
    create_source: SourceFactory = create_source_from_settings,
    plugins: Mapping[str, object] | None = None,
) -> Plan:
    """Collectively create the plan. `plugins` has the API's objects, by option name."""

    def get_plugin(option: str, name: str | None) -> Any:
        return plugins[option] if plugins and option in plugins else load_plugin(option, str(name))

    def load_method() -> tuple[Method, dict[str, Any]]:
        if settings.network.mode == "raw":
            from launch.simulation.raw import recover

            return recover, {}
        method = as_method(get_plugin("method", settings.method.method))
        if not method.supports_mode(settings.network.mode):
            modes = " or ".join(method.modes)
            raise InputError(f"{settings.method.method} runs only with --mode {modes}")
        params = parse_params(method, settings.method, settings.network.secure)
        # A prior's built-in name stays a string, which the method interprets.
        if ":" in (settings.method.prior or ""):
            from node.denoisers.base import Denoiser

            prior = get_plugin("prior", settings.method.prior)
            params["prior"] = require_subclass("prior", prior, Denoiser)
        return method, params

    def load_link_model() -> type[LinkModel]:
        plugin = get_plugin("link_model", settings.network.link_model or "stochastic")
        return require_subclass("link_model", plugin, LinkModel)  # type: ignore[type-abstract]

    def read_input() -> tuple[Source, tuple[Settings, Network, int, float | None]]:
        from launch.sources.network import create_network
        from protocol.consensus.selection import select_consensus
        from topology.link_quality import remove_detoured_links

        source = create_source(settings, communicator.size)
        if source.nodes > MAX_NODES:
            raise InputError(f"{source.description}, past the limit of {MAX_NODES} nodes")
        settings.network.validate_nodes(source.nodes)
        network = create_network(settings.graph, source, settings.sensing.seed)
        network = _apply_link_quality(network, link_model, settings)
        is_decentralized = settings.network.mode == "decentralized"
        period = source.epoch_seconds if settings.mote.period is None else settings.mote.period
        is_harary = settings.graph.topology == "harary" or network.size == 1
        fallback = "admm" if is_harary else select_consensus(network)
        resolved = replace(
            settings,
            sensing=replace(settings.sensing, nodes=source.nodes),
            method=replace(settings.method, basis=settings.method.basis or source.basis),
            network=settings.network.resolve_defaults(method.consensus, fallback),
        )
        # Masks need every link: each one that is removed weakens them.
        uses_tree_links_only = resolved.network.consensus == "tree" and not settings.network.secure
        if network.delivery_ratios and uses_tree_links_only and is_decentralized:
            network = remove_detoured_links(network)
        return source, (resolved, network, source.epochs, period)

    def create_plan() -> Plan:
        plugin = get_plugin("consensus", resolved.network.consensus_plugin)
        consensus = require_subclass("consensus", plugin, Consensus)  # type: ignore[type-abstract]
        plan = Plan(
            settings=_match_payload_bits(resolved, consensus),
            method=method,
            params=params,
            sensing_family=as_sensing_family(get_plugin("sensing", resolved.sensing.sensing)),
            consensus=consensus,
            link_model=link_model,
            network=network,
            period_seconds=period,
            epochs=epoch_count,
            root_source=source,
        )
        plan.link_model.validate(network, resolved.network)
        return plan

    method, params = run_on_all_ranks(communicator, load_method)
    link_model = run_on_all_ranks(communicator, load_link_model)
    source, shared = run_on_root(communicator, read_input) or (None, None)
    resolved, network, epoch_count, period = communicator.broadcast(
        cast(tuple[Settings, Network, int, float | None], shared)
    )
    return run_on_all_ranks(communicator, create_plan)


def _match_payload_bits(settings: Settings, consensus: type[Consensus]) -> Settings:
    """Send measurements as floats where the decentralized run, their counterpart, sends floats."""
    network = settings.network
    if network.mode not in ("fusion", "flooding") or network.bits or consensus.relative_step:
        return settings
    return replace(settings, network=replace(network, bits=network.float_bits))


def _apply_link_quality(network: Network, model: type[LinkModel], settings: Settings) -> Network:
    from protocol.channel.path_loss import PathLossLinkModel
    from topology.link_quality import remove_unusable_links

    graph = settings.graph
    is_unconstrained = graph.topology == "geometric" and not (graph.radio_range or graph.degree)
    if is_unconstrained and issubclass(model, PathLossLinkModel):
        nodes = range(network.size)  # The model alone decides which pairs are linked.
        network = replace(network, neighbours=tuple((*nodes[:n], *nodes[n + 1 :]) for n in nodes))
    ratios = model.compute_delivery_ratios(network, settings.sensing.seed)
    return remove_unusable_links(network, ratios) if ratios else network
